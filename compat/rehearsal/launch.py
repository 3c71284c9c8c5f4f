"""Run a command once, answer its ranks between their steps, and leave none of its processes behind."""

import contextlib
import os
import selectors
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

import psutil

from compat.model.errors import HarnessError
from compat.model.topology import Topology
from compat.rehearsal.director import Director
from compat.worker.messages import receive, send
from compat.worker.watching.trace import FAILED, FOLDER_VARIABLE, IMPORTED, SOCKET, Orders, Pause, Trainer

TICK_SECONDS = 0.02
REPORT_EVERY_SECONDS = 15
# Ranks wait for each other before a step. If they cannot all get there, as in a pipeline, they stop trying.
BARRIER_SECONDS = 60
OUTPUT_BYTES = 1 << 15
Ending = Literal["stopped", "exited", "timed out", "shared a rank"]


@dataclass
class Launch:
    """This is what became of one run of a command."""

    ending: Ending = "stopped"
    status: int = 0
    steps: int = 0  # it finished so many
    trainers: dict[int, Trainer] = field(default_factory=dict)
    traces: dict[int, Path] = field(default_factory=dict)
    has_framework: bool = False  # the watcher was in a Python that imported one
    output: str = ""  # the end of what it printed

    @property
    def has_failed(self) -> bool:
        return self.ending == "exited" and self.status != 0

    @property
    def trainer(self) -> Trainer:
        return self.trainers[min(self.trainers)]

    @property
    def topology(self) -> Topology:
        return f"{len(self.trainers)}x{self.trainer['devices']}"


def launch(
    line: str,
    variables: Mapping[str, str],
    folder: Path,
    director: Director,
    timeout: float,
    say: Callable[[str], None],
) -> Launch:
    """Run a shell line in the current folder, until the director has seen enough. `folder` takes its traces."""
    with contextlib.ExitStack() as ending:
        output = ending.enter_context((folder / "output").open("w+b"))
        server = ending.enter_context(socket.socket(socket.AF_UNIX))
        ending.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        server.bind(f"/proc/self/fd/{descriptor}/{SOCKET}")  # the path of a socket may have only about 100 bytes
        server.listen(128)
        stage = ending.enter_context(contextlib.closing(_Stage(server, director, folder)))
        ending.callback(_kill_all, stage)
        stage.process = subprocess.Popen(
            [shutil.which("bash") or "/bin/sh", "-c", line],
            env={**variables, FOLDER_VARIABLE: str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C goes to us alone, so the trainer cannot save or linger on it
        )
        found = stage.serve(timeout, say)
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_BYTES))
        found.output = output.read().decode(errors="replace")
    if (folder / FAILED).exists():
        raise HarnessError(f"the watcher failed, which says nothing of the trainer:\n{(folder / FAILED).read_text()}")
    found.has_framework = (folder / IMPORTED).exists()
    return found


class _Stage:
    """The stage holds each rank between two steps until all are there, and then gives them the same orders."""

    def __init__(self, server: socket.socket, director: Director, folder: Path) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._server, self._director, self._folder = server, director, folder
        self._selector = selectors.DefaultSelector()
        self._selector.register(server, selectors.EVENT_READ)
        self._channels: list[socket.socket] = []
        self._waiting: dict[socket.socket, Pause] = {}
        self._waiting_since, self._patience = 0.0, BARRIER_SECONDS
        self._given: dict[tuple[str, int], Orders] = {}
        self._step = 0
        self._found = Launch()

    def serve(self, timeout: float, say: Callable[[str], None]) -> Launch:
        assert self.process
        started = reported = time.monotonic()
        while True:
            status = self.process.poll()
            for key, _ in self._selector.select(TICK_SECONDS):
                self._listen(cast(socket.socket, key.fileobj))
            if self._found.ending == "shared a rank" or (self._folder / FAILED).exists():
                return self._found
            if self._release():
                self._found.steps = self._step - 1
                return self._found
            if status is not None:
                self._found.ending, self._found.status = "exited", status
                self._found.steps = max(0, self._step - bool(status))
                if not status:
                    self._director.after_exit(self._step)
                return self._found
            if time.monotonic() > started + timeout:
                self._found.ending, self._found.steps = "timed out", max(0, self._step - 1)
                return self._found
            if time.monotonic() > reported + REPORT_EVERY_SECONDS:
                reported = time.monotonic()
                say(f"  {reported - started:.0f} s: {f'step {self._step:,}' if self._step else 'no step yet'}")

    def _listen(self, channel: socket.socket) -> None:
        if channel is self._server:
            self._channels.append(self._server.accept()[0])
            self._selector.register(self._channels[-1], selectors.EVENT_READ)
        elif (pause := receive(channel)) is None:
            self._selector.unregister(channel)
            self._channels.remove(channel)
            self._waiting.pop(channel, None)
            channel.close()
        else:
            self._waiting_since = self._waiting_since if self._waiting else time.monotonic()
            self._waiting[channel] = pause
            if trainer := pause.get("trainer"):
                self._introduce(trainer)

    def _introduce(self, trainer: Trainer) -> None:
        if trainer["rank"] in self._found.trainers:
            self._found.ending = "shared a rank"
        self._found.trainers[trainer["rank"]] = trainer
        self._found.traces[trainer["rank"]] = self._folder / trainer["trace"]
        self._director.trained_bytes = max(self._director.trained_bytes, trainer["trained_bytes"])

    def _release(self) -> bool:
        """Answer the ranks that can be answered, and return whether all have stopped."""
        open_pauses = [pause for pause in self._waiting.values() if (pause["at"], pause["step"]) not in self._given]
        is_complete = len(open_pauses) == len(self._channels)
        if open_pauses and not is_complete and time.monotonic() > self._waiting_since + self._patience:
            is_complete, self._patience = True, 0
        if open_pauses and is_complete:
            if all(pause["at"] == "stop" for pause in open_pauses):
                return True
            pause = min((each for each in open_pauses if each["at"] != "stop"), key=lambda each: each["step"])
            self._decide(pause, is_busy=any(each.get("busy") for each in open_pauses))
        for channel, pause in list(self._waiting.items()):
            if (orders := self._given.get((pause["at"], pause["step"]))) is not None:
                del self._waiting[channel]
                with contextlib.suppress(ConnectionError):
                    self._give(channel, orders)
        return False

    def _decide(self, pause: Pause, is_busy: bool) -> None:
        step = pause["step"]
        if pause["at"] == "begin":
            self._step = step
            self._given["begin", step] = self._director.before_step(step, is_busy, self.files_open_for_writing)
        else:
            self._director.after_step(step, self.files_open_for_writing)
            self._given["end", step] = Orders()
        for at in ("begin", "end"):  # no rank lags this far behind
            self._given.pop((at, step - 1000), None)

    def _give(self, channel: socket.socket, orders: Orders) -> None:
        send(channel, cast(Any, orders))
        if orders.get("hold_file_calls"):
            for listener in socket.recv_fds(channel, 1, 1)[1]:
                self._director.follow_file_calls(listener)
            send(channel, cast(Any, Orders()))

    def descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.process and self.process.poll() is None:
                root = psutil.Process(self.process.pid)
                return [root, *root.children(recursive=True)]
        return []

    def strays(self) -> Iterator[psutil.Process]:
        """Yield each process of this launch, also one that has left its parent and its session."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                is_in_session = self.process is not None and os.getsid(process.pid) == self.process.pid
                is_ours = is_in_session or process.environ().get(FOLDER_VARIABLE) == str(self._folder)
                if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                    yield process

    def files_open_for_writing(self) -> list[Path]:
        found: list[Path] = []
        for process in self.descendants():
            with contextlib.suppress(psutil.Error, KeyError):
                found += [Path(file.path) for file in process.open_files() if file.flags & os.O_ACCMODE]
        return found

    def close(self) -> None:
        self._selector.close()
        for channel in self._channels:
            channel.close()


def _kill_all(stage: _Stage) -> None:
    """Kill every process of a launch. Python's resource tracker goes last, since it frees their shared memory."""
    deadline, processes = time.monotonic() + 1, {*stage.descendants(), *stage.strays()}
    while processes and time.monotonic() < deadline + 30:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > deadline or not any("resource_tracker" in each for each in process.cmdline()):
                    process.kill()
        time.sleep(0.005)
        processes = {*stage.strays(), *filter(_is_alive, processes)}
    if stage.process:
        stage.process.wait()


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
