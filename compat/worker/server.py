"""Be the parent of a stack's ranks: import the libraries once, start no backend, and fork on request."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from multiprocessing import resource_tracker
from pathlib import Path
from typing import NoReturn

from . import failures, rank
from .messages import Done, Forked, ForkRequest, ImportRequest, Request, Response, Stopped, receive, send


def serve(channel: socket.socket) -> None:
    children: set[int] = set()
    # A rank's own tracker would be killed with it, and its data loaders' shared memory would stay in /dev/shm.
    resource_tracker.ensure_running()
    try:
        while True:
            descriptors: list[int] = []
            request: Request | None = receive(channel, descriptors)
            if request is None:
                return
            if request["do"] == "import":
                response = _preload(request)
            elif request["do"] == "fork":
                response = _fork(request, descriptors, channel, children)
            else:
                response = Stopped(status="ok", statuses=[_stop(pid, children) for pid in request["pids"]])
            send(channel, response)
    finally:
        # The host is gone, perhaps by SIGKILL.
        for pid in list(children):
            _stop(pid, children)
        os._exit(0)


def _preload(request: ImportRequest) -> Response:
    gc.disable()  # an import leaves little garbage, and looking for it takes a fifth of the time
    try:
        for name in request["required"]:
            importlib.import_module(name)
    except BaseException as error:
        return failures.from_exception("broken-stack", error)
    for name in request["optional"]:
        with contextlib.suppress(failures.UnsupportedError, failures.BrokenImportError):
            failures.require([name])
    gc.freeze()  # without this, the collector would touch, and so copy, every page in every rank
    gc.enable()
    return Done(status="ok")


def _fork(request: ForkRequest, descriptors: list[int], channel: socket.socket, children: set[int]) -> Response:
    fresh = request["fresh"] or not _forking_is_safe()
    pids = []
    try:
        for descriptor, log in zip(descriptors, request["logs"]):
            pid = os.fork()
            if pid == 0:
                channel.close()
                _become_rank(descriptor, descriptors, log, fresh)
            children.add(pid)
            pids.append(pid)
    except OSError as error:
        return failures.from_exception("harness-error", error)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return Forked(status="ok", pids=pids)


def _forking_is_safe() -> bool:
    """Check for threads, which a fork would lose, and for a JAX backend, whose device count would be wrong."""
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1 and not backends


def _become_rank(descriptor: int, descriptors: list[int], log: str, fresh: bool) -> NoReturn:
    try:
        os.setsid()  # one signal then stops the rank and all that it started
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
        for other in set(descriptors) - {descriptor}:
            os.close(other)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.set_inheritable(descriptor, fresh)
        if fresh:
            entry = Path(__file__).with_name("__main__.py")
            os.execv(sys.executable, [sys.executable, str(entry), "rank", str(descriptor)])
        rank.reset_after_fork()
        rank.serve(socket.socket(fileno=descriptor))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _stop(pid: int, children: set[int]) -> int:
    """Kill a rank, and return its exit status: its own, if it had already died."""
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    children.discard(pid)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
