"""The floor of speed.py. It runs inside a stack, as a scenario, and times nothing but the library's calls."""

import contextlib
import functools
import importlib
import os
import time
from pathlib import Path

NOTE = ""


def prepared(job):
    import jax

    namespace = dict(vars(importlib.import_module("_ckpt_compat_worker.jax_arrays")))
    exec(job["source"], namespace)
    module = importlib.import_module(f"_ckpt_compat_worker.formats.{job['format']}")
    getattr(module, "probe", lambda *_, **__: None)(job["step"], **job["options"])
    function, tree = getattr(module, f"{job['step']}_{job['format']}"), namespace["build"]()
    return jax.config.jax_enable_x64, functools.partial(function, Path(job["directory"]), tree, **job["options"])


def save(directory, jobs, gate, groups):
    global NOTE
    import jax

    calls = []
    for job in jobs:
        if job["step"] == "save" or any(Path(job["directory"]).glob("*")):
            Path(job["directory"]).mkdir(exist_ok=True)
            with contextlib.suppress(Exception):  # unsupported
                calls.append(prepared(job))
    if os.environ["RANK"] == "0":
        (directory / "ready").touch()
    while len(list(Path(gate).glob("*/ready"))) < groups:
        time.sleep(0.005)
    started = time.monotonic()
    for x64, call in calls:
        jax.config.update("jax_enable_x64", x64)
        with contextlib.suppress(Exception):
            call()
    NOTE = str(time.monotonic() - started)
    return len(calls)
