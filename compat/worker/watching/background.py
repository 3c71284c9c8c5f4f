"""Tell whether a process is at work in the background, as it is during an asynchronous save, and wait for that."""

from __future__ import annotations

import gc
import re
import sys
import threading
import time
import traceback
import weakref
from types import FrameType
from typing import Any

# A thread whose innermost frame lies in one of these files waits for something to do.
IDLE = re.compile(r"/(threading|queue|queues|selectors|connection|socket|socketserver|futures/thread|popen_fork)\.py$")
# But in these libraries it may wait for native threads that write.
CHECKPOINTERS = re.compile(r"/orbax/|/distributed/checkpoint/")
SAVING = re.compile(r"(?i)sav(e|ing)|checkpoint|ckpt|dump|persist")
PATIENCE_SECONDS, PATIENCE_FOR_A_SAVE = 1.0, 300.0
TICK_SECONDS = 0.0002


class Background:
    def __init__(self) -> None:
        self._endless: weakref.WeakSet[Any] = weakref.WeakSet()

    def busy_workers(self) -> dict[Any, float]:
        """Return each thread or child process that is at work, with the seconds for which it is worth waiting."""
        found: dict[Any, float] = {}
        ignored = (threading.current_thread(), threading.main_thread())
        if threads := [each for each in threading.enumerate() if each not in ignored and each not in self._endless]:
            time.sleep(TICK_SECONDS)  # a thread that was just handed a job needs its turn to take it up
            frames = _frames_of_threads()
            found |= {each: _patience(each, frames[each.ident]) for each in threads if each.ident in frames}
        if processes := sys.modules.get("multiprocessing"):
            # The workers of a data loader are daemons.
            children = (each for each in processes.active_children() if not (each.daemon or each in self._endless))
            found |= dict.fromkeys(children, 5 * PATIENCE_SECONDS)
        return {worker: seconds for worker, seconds in found.items() if seconds}

    def wait(self) -> None:
        """Return once nothing is at work. What outlasts our patience is never waited for again."""
        started = time.monotonic()
        while busy := self.busy_workers():
            waited = time.monotonic() - started
            self._endless |= {worker for worker, seconds in busy.items() if waited > seconds}
            time.sleep(0.002)


def _frames_of_threads() -> dict[int, FrameType]:
    """Python 3.11 deadlocks if it collects garbage within `_current_frames`, which holds the lock of all threads."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()


def _patience(thread: threading.Thread, frame: FrameType) -> float:
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)]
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
