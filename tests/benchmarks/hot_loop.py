"""Measure the floor of speed.py. This runs in a stack, as a scenario, and times nothing but the library's calls."""

import contextlib
import functools
import importlib
import json
import os
import sys
import time
from pathlib import Path

NOTE = ""
jax = sys.modules.get("jax")


def prepared(call, directory):
    tree = importlib.import_module("_ckpt_compat_worker.calls.tree")
    ready = functools.partial(tree.function_of(call), Path(directory), tree.build(call))
    return jax and jax.config.jax_enable_x64, ready


def save(directory, jobs, gate, groups):
    global NOTE
    calls, before = [], time.process_time()
    for call, place in jobs:
        if call["action"] == "save" or any(Path(place).glob("*")):
            Path(place).mkdir(exist_ok=True)
            with contextlib.suppress(Exception):  # unsupported
                calls.append(prepared(call, place))
    building = time.process_time() - before
    if os.environ["RANK"] == "0":
        (directory / "ready").touch()
    while len(list(Path(gate).glob("*/ready"))) < groups:
        time.sleep(0.005)
    started, before = time.monotonic(), time.process_time()
    for x64, call in calls:
        if jax:
            jax.config.update("jax_enable_x64", x64)
        with contextlib.suppress(BaseException):  # which is all that an error of DCP is
            call()
    NOTE = json.dumps(
        {"seconds": time.monotonic() - started, "calls": time.process_time() - before, "building": building}
    )
    return len(calls)
