"""Number a process's steps, take the host's orders before each, and write what the watchers note to the trace."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from ..messages import receive, send
from ..recording.arrays import ShardStore, bytes_of_tensor, is_tensor
from ..recording.observer import Observer, bytes_of_array
from .background import PATIENCE_SECONDS, Background
from .trace import FAILED, FOLDER_VARIABLE, IMPORTED, ROWS_VARIABLE, SOCKET, Entry, Orders, Pause, Role, Trainer

F = TypeVar("F", bound=Callable[..., Any])
FOLDER = Path(os.environ[FOLDER_VARIABLE])
WITH_ROWS = bool(os.environ.get(ROWS_VARIABLE))
# A busy thread is seldom a save. Recording the whole state in case it is one may take this share of the time.
SHARE_FOR_GUESSES = 0.05
SAMPLED_ARRAYS, SAMPLED_ELEMENTS = 8, 4096
# The first of these that has a frame on the stack of a step runs the training.
FRAMEWORKS = {
    "transformers.trainer": "transformers",
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "deepspeed": "deepspeed",
    "accelerate": "accelerate",
    "keras": "keras",
}


def guarded(function: F) -> F:
    """Report a mistake of the watcher as ours, and end the process, so that the program is never blamed for it."""

    @functools.wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except Exception:
            try:
                (FOLDER / FAILED).write_text(traceback.format_exc())
            finally:
                os.kill(os.getpid(), signal.SIGKILL)

    return cast(F, wrapped)


def digest(value: Any) -> str:
    """Return a short text that is equal only for equal values. It takes a tensor, a NumPy array or plain data."""
    if is_tensor(value):
        data: Any = bytes_of_tensor(value) if value.numel() else b""
    else:
        data = bytes_of_array(value) if hasattr(value, "dtype") and not value.dtype.hasobject else repr(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


class Recorder:
    def __init__(self) -> None:
        self.step = 0
        self.orders = Orders()
        self._entry: dict[str, Any] = {}
        self._roles: dict[str, Role] = {}
        self._background = Background()
        self._started, self._recording_seconds = time.monotonic(), 0.0

    def begin_step(self, describe: Callable[[], tuple[int, int, str, int]]) -> None:
        """Wait for the orders of the next step. `describe` gives the rank, devices, framework and trained bytes."""
        self.flush()
        self.step += 1
        pause = Pause(at="begin", step=self.step, busy=False)
        if self.step == 1:
            pause["trainer"] = self._connect(*describe())
            self._background.ignore_present_children()
        if busy := self._background.busy_workers():
            budget = SHARE_FOR_GUESSES * (time.monotonic() - self._started)
            is_worth_it = self._recording_seconds < budget or max(busy.values()) > PATIENCE_SECONDS
            # The step goes ahead beside the save, as it would without us, so that a save of live weights shows.
            pause["busy"] = self.step > 1 and is_worth_it
            if not pause["busy"]:
                self._background.wait()
        self.orders = self._ask(pause)

    def stop_if_ordered(self) -> None:
        if self.orders.get("stop"):
            self.flush()
            self._ask(Pause(at="stop", step=self.step))

    def end_update(self) -> None:
        self.flush()
        if self.orders.pop("settle", False):
            self._background.wait()
            self._ask(Pause(at="end", step=self.step))

    def name(self, role: Role, name: str) -> None:
        if self._roles.get(name) != role:
            self._roles[name] = self._entry.setdefault("roles", {})[name] = role

    def note(self, role: Role, name: str, text: str) -> None:
        self.name(role, name)
        self._entry.setdefault("values", {})[name] = text

    def note_sample(
        self, weights: Iterable[Any], size: Callable[[Any], int], fetch: Callable[[Any], Any] = lambda each: each
    ) -> None:
        """Note a digest of the smallest weights. Whatever changes a step soon changes all of them."""
        chosen = sorted(filter(size, weights), key=size)[:SAMPLED_ARRAYS]
        parts = (fetch(each).reshape(-1) for each in chosen)
        thinned = (part[:: 1 + len(part) // SAMPLED_ELEMENTS] for part in parts)
        self.note("sample", "the sample", digest(list(map(digest, thinned))))

    def note_rows(self, name: str, rows: list[str]) -> None:
        self._entry.setdefault("rows", {})[name] = rows

    def note_loss(self, loss: float) -> None:
        self._entry.setdefault("losses", []).append(loss)

    def record(self, when: Literal["before", "after"], role: Role, name: str, value: Any) -> None:
        """Record one leaf whole. A scalar counts as a number, since a restore may change its type and nothing else."""
        started, spill = time.monotonic(), self.orders.get("spill")
        if getattr(value, "shape", None) == () and not hasattr(value, "device_mesh"):
            value = value.item()
        if isinstance(value, int) and abs(value) < 1 << 53:
            value = float(value)
        self.name(role, name)
        self._entry.setdefault(when, {})[name] = Observer(ShardStore(Path(spill) if spill else None)).observe(value)
        self._recording_seconds += time.monotonic() - started

    def flush(self) -> None:
        entry, self._entry = cast(Entry, self._entry), {}
        if entry and self.step:
            self._trace.write(f"{self.step} {json.dumps(entry)}\n")
            self._trace.flush()

    def _connect(self, rank: int, devices: int, framework: str, trained_bytes: int) -> Trainer:
        self._trace = (FOLDER / (trace := f"{os.getpid()}.trace")).open("w", encoding="utf-8")
        self._channel = socket.socket(socket.AF_UNIX)
        self._channel.settimeout(None)
        folder = os.open(FOLDER, os.O_RDONLY)  # the path of a socket may have only about 100 bytes
        self._channel.connect(f"/proc/self/fd/{folder}/{SOCKET}")
        os.close(folder)
        modules = [frame.f_globals.get("__name__") or "" for frame, _ in traceback.walk_stack(None)]
        running = (name for start, name in FRAMEWORKS.items() if any(each.startswith(start) for each in modules))
        framework = next(running, framework)
        return Trainer(
            rank=rank,
            devices=devices,
            python=sys.executable,
            framework=framework,
            trained_bytes=trained_bytes,
            trace=trace,
        )

    def _ask(self, pause: Pause) -> Orders:
        send(self._channel, cast(Any, pause))
        orders: Orders | None = receive(self._channel)
        if orders is None:  # the host is gone, and nobody else would stop this run
            os.killpg(0, signal.SIGKILL)
        assert orders is not None
        if orders.get("hold_file_calls"):
            from ..faults.file_calls import hold_file_calls

            listener = hold_file_calls()
            socket.send_fds(self._channel, [b"."], [listener])
            os.close(listener)
            receive(self._channel)
        return orders


RECORDER = Recorder()
(FOLDER / IMPORTED).touch()
