"""Be one rank: join the group, do the jobs that the host sends, and end as a program of its own would."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import io
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from . import failures
from .calls import Context, checkpoint, scenario, tree
from .faults.file_calls import check_in, hold_file_calls
from .messages import Done, Job, Response, StartJob, WatchedJob, receive, send

CALLS: dict[str, Callable[[Any, Context], Response]] = {
    "tree": tree.perform,
    "scenario": scenario.perform,
    "recipe": checkpoint.read,
    "write": checkpoint.write,
}
CANNOT_WATCH = "to stop a save takes Linux 5.7 or later on x86-64 or aarch64, with seccomp's user notification"


def serve(channel: socket.socket) -> None:
    # Without this, a data loader's workers would hold it open, and this rank's death would look like a hang.
    os.register_at_fork(after_in_child=channel.close)
    held: list[Any] = []
    while (job := receive(channel)) is not None:
        try:
            response = _do(job, held, channel)
        except failures.BrokenImportError as error:
            response = failures.from_import(error)
        except failures.UnsupportedError as error:
            response = failures.failure("unsupported", str(error))
        except failures.ContractError as error:
            response = failures.failure("usage", str(error))
        except BaseException as error:
            response = failures.from_exception("harness-error", error)
        send(channel, response)
    os._exit(0)


def _do(job: Job, held: list[Any], channel: socket.socket) -> Response:
    if job["do"] == "watched":
        return _do_watched(job, held, channel)
    if job["do"] == "start":
        return _start(job)
    if job["do"] == "exit":
        folders = [Path(folder) for folder in job["folders"]]
        return failures.attempt(lambda: finish_as_at_exit(folders), lambda _: Done(status="ok"))
    return CALLS[job["call"]["kind"]](job["call"], Context(job, held))


def _do_watched(job: WatchedJob, held: list[Any], channel: socket.socket) -> Response:
    try:
        listener = hold_file_calls()
    except OSError as error:
        return failures.failure("harness-error", f"{CANNOT_WATCH} ({error})")
    send(channel, Done(status="ok"), [listener])
    os.close(listener)
    receive(channel)  # the sides take turns
    check_in()
    try:
        return _do_in_turn(job, held, channel)
    finally:
        check_in()


def _do_in_turn(job: WatchedJob, held: list[Any], channel: socket.socket) -> Response:
    first, *later = job["jobs"]
    response = _do(first, held, channel)
    for each in later:
        if response["status"] == "ok" and (ending := _do(each, held, channel))["status"] != "ok":
            return ending
    return response


def _start(job: StartJob) -> Response:
    os.environ.update(job["variables"])
    failures.require(job["frameworks"])
    starters = []
    for framework in job["frameworks"]:
        group = importlib.import_module(f".runtimes.{framework}_group", __package__)
        group.probe(int(os.environ["WORLD_SIZE"]), job["devices"])
        starters.append(getattr(group, f"start_{framework}"))
    return failures.attempt(lambda: [start(job["devices"]) for start in starters], lambda _: Done(status="ok"))


def reset_after_fork() -> None:
    """Reseed the generators, as a new process would. Python's `random` does that after a fork by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    tempfile.tempdir = None


def finish_as_at_exit(own_folders: Sequence[Path]) -> None:
    """Do what Python does at exit, which can still write files. To save time, libraries are not torn down."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    own = tuple(f"{folder}/" for folder in own_folders)
    # The files are kept here, because the collector could close a file before the wrapper that still has data for it.
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and file.startswith(own) and "-packages/" not in file and not name.startswith(__package__):
            del sys.modules[name]
    del module
    gc.collect()
    for each in sorted(files, key=_closing_order):
        with contextlib.suppress(Exception):  # as at exit
            each.close()


def _closing_order(file: io.IOBase) -> int:
    """Order files from the outside in: text, compression, a buffer, and the raw file."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, (io.BufferedWriter, io.BufferedRandom)):
        return 2
    return 3 if isinstance(file, io.FileIO) else 1
