"""One rank: join the group, then do the jobs that the host sends."""

from __future__ import annotations

import importlib
import os
import socket
from pathlib import Path
from typing import Any

from . import failures, lifetime, wire
from .calls import recipe, scenario, tree, write
from .calls.context import Context
from .faults.holding import check_in, hold_file_calls
from .messages import Answer, Done, Job, StartJob, WatchedJob

CALLS = {"tree": tree, "scenario": scenario, "recipe": recipe, "write": write}
CANNOT_WATCH = "to stop a save takes Linux 5.7 or later on x86-64 or aarch64, with seccomp's user notification"


def serve(channel: socket.socket) -> None:
    # Or a data loader's workers would hold it open, and this rank's death would look like a hang.
    os.register_at_fork(after_in_child=channel.close)
    held: list[Any] = []
    while (job := wire.receive(channel)) is not None:
        try:
            answer = _do(job, held, channel)
        except failures.BrokenImportError as error:
            answer = failures.from_import(error)
        except failures.UnsupportedError as error:
            answer = failures.failure("unsupported", str(error))
        except failures.ContractError as error:
            answer = failures.failure("usage", str(error))
        except BaseException as error:
            answer = failures.from_exception("harness-error", error)
        wire.send(channel, answer)
    os._exit(0)


def _do(job: Job, held: list[Any], channel: socket.socket) -> Answer:
    if job["do"] == "watched":
        return _watched(job, held, channel)
    if job["do"] == "start":
        return _start(job)
    if job["do"] == "exit":
        folders = [Path(folder) for folder in job["folders"]]
        return failures.attempt(lambda: lifetime.finish_as_at_exit(folders), lambda _: Done(status="ok"))
    answer: Answer = CALLS[job["call"]["kind"]].perform(job["call"], Context(job, held))
    return answer


def _watched(job: WatchedJob, held: list[Any], channel: socket.socket) -> Answer:
    try:
        listener = hold_file_calls()
    except OSError as error:
        return failures.failure("harness-error", f"{CANNOT_WATCH} ({error})")
    wire.send(channel, Done(status="ok"), [listener])
    os.close(listener)
    wire.receive(channel)  # the sides take turns
    check_in()
    try:
        return _in_turn(job, held, channel)
    finally:
        check_in()


def _in_turn(job: WatchedJob, held: list[Any], channel: socket.socket) -> Answer:
    first, *later = job["jobs"]
    answer = _do(first, held, channel)
    for each in later:
        if answer["status"] == "ok" and (ending := _do(each, held, channel))["status"] != "ok":
            return ending
    return answer


def _start(job: StartJob) -> Answer:
    os.environ.update(job["variables"])
    failures.require(job["frameworks"])
    starters = []
    for framework in job["frameworks"]:
        group = importlib.import_module(f".runtimes.{framework}_group", __package__)
        group.probe(int(os.environ["WORLD_SIZE"]), job["devices"])
        starters.append(getattr(group, f"start_{framework}"))
    return failures.attempt(lambda: [start(job["devices"]) for start in starters], lambda _: Done(status="ok"))
