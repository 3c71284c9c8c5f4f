"""Tell whether a process is at work in the background, as it is during an asynchronous save, and wait for that."""

from __future__ import annotations

import contextlib
import gc
import re
import sys
import threading
import time
import traceback
import weakref
from pathlib import Path
from types import CodeType
from typing import Any

# A thread whose innermost frame lies in one of these files waits for something to do.
IDLE = re.compile(r"/(threading|queue|queues|selectors|connection|socket|socketserver|futures/thread|popen_fork)\.py$")
# But in these libraries it may wait for native threads that write.
CHECKPOINTERS = re.compile(r"/orbax/|/distributed/checkpoint/")
SAVING = re.compile(r"(?i)sav(e|ing)|checkpoint|ckpt|dump|persist")
PATIENCE_SECONDS, PATIENCE_FOR_A_CHILD, PATIENCE_FOR_A_SAVE = 1.0, 10.0, 300.0
TICK_SECONDS = 0.0002


class Background:
    def __init__(self) -> None:
        self._endless: weakref.WeakSet[Any] = weakref.WeakSet()
        self._old_children: set[int] = set()

    def ignore_present_children(self) -> None:
        """Take the processes that run before the first step for services, such as a logger's or a compiler's."""
        self._old_children.update(self._new_children())

    def _new_children(self) -> list[int]:
        running = []
        with contextlib.suppress(OSError):
            children = set(map(int, Path("/proc/thread-self/children").read_text().split())) - self._old_children
            if children and (processes := sys.modules.get("multiprocessing")):
                # The workers of a data loader are daemons.
                children -= {each.pid for each in processes.active_children() if each.daemon}
            for pid in children:
                with contextlib.suppress(OSError):
                    running += [pid] * (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1] != "Z")
        return running

    def busy_workers(self) -> dict[Any, float]:
        """Return each thread or child process that is at work, with the seconds for which it is worth waiting."""
        found: dict[Any, float] = {}
        ignored = (threading.current_thread(), threading.main_thread())
        if threads := [each for each in threading.enumerate() if each not in ignored and each not in self._endless]:
            time.sleep(TICK_SECONDS)  # a thread that was just handed a job needs its turn to take it up
            stacks = _stacks_of_threads()
            found |= {each: _patience(each, stacks[each.ident]) for each in threads if each.ident in stacks}
        found |= dict.fromkeys(self._new_children(), PATIENCE_FOR_A_CHILD)
        return {worker: seconds for worker, seconds in found.items() if seconds}

    def wait(self) -> None:
        """Return once nothing is at work. What outlasts our patience is never waited for again."""
        started = time.monotonic()
        while busy := self.busy_workers():
            waited = time.monotonic() - started
            for worker in (worker for worker, seconds in busy.items() if waited > seconds):
                self._old_children.add(worker) if isinstance(worker, int) else self._endless.add(worker)
            time.sleep(0.002)


def _stacks_of_threads() -> dict[int, list[CodeType]]:
    """Python 3.11 deadlocks or crashes if it collects garbage while it makes an object of another thread's frame."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames().items()
        return {thread: [each.f_code for each, _ in traceback.walk_stack(frame)] for thread, frame in frames}
    finally:
        if was_collecting:
            gc.enable()


def _patience(thread: threading.Thread, codes: list[CodeType]) -> float:
    if any(code.co_name in ("get", "run_forever") and "/lib" in code.co_filename for code in codes[:4]):
        is_running_a_job = any(code.co_name == "run_until_complete" for code in codes)
        if IDLE.search(codes[0].co_filename) and not is_running_a_job:
            return 0
    if any(CHECKPOINTERS.search(code.co_filename) for code in codes):
        return PATIENCE_FOR_A_SAVE
    if isinstance(thread, threading.Timer):
        return PATIENCE_SECONDS
    if IDLE.search(codes[0].co_filename):
        return 0
    return PATIENCE_FOR_A_SAVE if any(SAVING.search(code.co_name) for code in codes) else PATIENCE_SECONDS
