"""One rank: join the group, then do the saves and loads that the host sends."""

from __future__ import annotations

import functools
import importlib
import os
import socket
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from . import digests, failures, lifetime, scenario, wire
from .recording.first_format import FirstFormatObserver
from .recording.observer import Observer
from .recording.store import Store
from .records import Record
from .wire import Message


def serve(channel: socket.socket) -> None:
    # Or a data loader's workers would hold it open, and this rank's death would look like a hang.
    os.register_at_fork(after_in_child=channel.close)
    handlers = {"start": _start, "case": _case, "scenario": _scenario, "read": _read, "exit": _exit}
    while (job := wire.receive(channel)) is not None:
        try:
            reply = handlers[job["do"]](job)
        except failures.BrokenImportError as error:
            reply = failures.from_import(error)
        except failures.UnsupportedError as error:
            reply = {"status": "unsupported", "error": str(error)}
        except failures.ContractError as error:
            reply = {"status": "usage", "error": wire.printable(str(error))}
        except BaseException as error:
            reply = failures.describe("harness-error", error)
        wire.send(channel, reply)
    os._exit(0)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f".{name}", __package__)


def _start(job: Message) -> Message:
    os.environ.update(job["variables"])
    failures.require(job["frameworks"])
    starters = []
    for framework in job["frameworks"]:
        group = _module(f"{framework}_group")
        group.probe(int(os.environ["WORLD_SIZE"]), job["devices"])
        starters.append(getattr(group, f"start_{framework}"))
    return _attempt(lambda: [start(job["devices"]) for start in starters], lambda _: {})


def _case(job: Message) -> Message:
    """The host sends each side of a case as source, the same that the case's standalone script holds."""
    if job["lacks"]:
        raise failures.UnsupportedError(f"{job['framework']} has no {job['lacks']}")
    failures.require(job["requires"])
    try:
        module = _module(f"formats.{job['format']}")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in ("flax", "orbax", "safetensors"):
            raise failures.UnsupportedError(f"{error.name} is not installed") from error
        raise failures.BrokenImportError(f"the format {job['format']}", ours=Path(__file__).parent) from error
    if probe := getattr(module, "probe", None):
        probe(job["step"], **job["options"])
    namespace = dict(vars(_module(f"{job['framework']}_arrays")))
    exec(job["source"], namespace)
    tree = namespace["build"]()
    # Before the call, because a library may change what it is given.
    before = _record(job, tree, values=job["step"] == "save")
    function = getattr(module, f"{job['step']}_{job['format']}")
    call = functools.partial(function, Path(job["directory"]), tree, **job["options"])
    if job["step"] == "save":
        return _attempt(call, lambda note: {"state": before, "note": note or ""})
    requested = None if tree is None else before
    return _attempt(call, lambda state: {"state": _record(job, state), "requested": requested})


def _scenario(job: Message) -> Message:
    failures.require(job["requires"])
    module = scenario.import_file(Path(job["file"]), job["step"], job["built_in"])
    scenario.tolerance(module)

    def record(state: Any) -> Message:
        # Read after the call, which may set them.
        declared = {"tolerance": scenario.tolerance(module), "note": wire.printable(str(getattr(module, "NOTE", "")))}
        return {"state": _record(job, state), **declared}

    return _attempt(
        functools.partial(getattr(module, job["step"]), Path(job["directory"]), **job["parameters"]), record
    )


def _read(job: Message) -> Message:
    failures.require(job["requires"])
    recipe = getattr(_module(f"readers.{job['module']}"), job["recipe"])
    reduce = digests.describe if job["recipe"] == "read_metadata" else digests.digest
    idle = digests.peak_memory()
    return _attempt(
        lambda: [reduce(keys, leaf) for keys, leaf in recipe(Path(job["path"]))],
        lambda leaves: {"leaves": leaves, "memory": digests.peak_memory() - idle},
    )


def _exit(job: Message) -> Message:
    return _attempt(lambda: lifetime.finish_as_at_exit(Path(job["file"]).parent), lambda _: {})


def _record(job: Message, tree: Any, values: bool = True) -> Record:
    observer = FirstFormatObserver if job["record_format"] == 1 else Observer
    return observer(Store(Path(job["spill"]), values)).observe(tree)


def _attempt(call: Callable[[], Any], record: Callable[[Any], Message]) -> Message:
    """Only what happens inside `call` can count against a library."""
    try:
        state = call()
    except BaseException as error:
        return failures.from_call(error)
    return {"status": "ok", **record(state)}
