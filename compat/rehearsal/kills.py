"""Find what a kill would leave of a save, before each of its file operations.

The kernel holds every rank's file operations, and the folder is copied while one waits. A process that is killed
leaves its files just as they are at that moment, so one run of the trainer gives every point.
"""

import os
import select
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from compat.rehearsal.saves import Copy, SaveFolder, is_log
from compat.worker.faults.file_calls import HeldCall, next_held


@dataclass(frozen=True)
class KillPoint:
    operation: str  # the save was about to do this
    copy: Copy


class KillPoints:
    def __init__(self, folder: SaveFolder, scratch: Path, most: int) -> None:
        self.is_over = False
        self.count = 0  # of all points, of which only some may be kept
        self._folder, self._scratch, self._most = SaveFolder(folder.path), scratch, most
        self._kept: dict[int, KillPoint] = {}
        self._stride = 1
        self._last: object = None
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._error: OSError | None = None

    def follow(self, listener: int) -> None:
        self._threads.append(threading.Thread(target=self._serve, args=(listener,), daemon=True))
        self._threads[-1].start()

    def sample(self) -> list[KillPoint]:
        """Return the points, or an even sample of them, once the launch has ended."""
        for thread in self._threads:
            thread.join(5)
        if self._error:
            raise self._error
        kept = list(self._kept.values())
        places = {round(n * (len(kept) - 1) / max(1, self._most - 1)) for n in range(self._most)}
        return [point for place, point in enumerate(kept) if place in places]

    def _serve(self, listener: int) -> None:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        try:
            while poll.poll()[0][1] & select.POLLIN:
                if call := next_held(listener):
                    with self._lock:
                        self._note(call)
                    call.let_go()
        except OSError as error:
            self._error = error
        finally:
            os.close(listener)

    def _note(self, call: HeldCall) -> None:
        inside = [path.relative_to(self._folder.path) for path in call.paths if self._folder.path in path.parents]
        if self.is_over or all(map(is_log, inside)) or call.changes_nothing:
            return
        files = self._folder.listing(lambda path: not is_log(path))
        state = files, {path for path in self._folder.path.rglob("*") if path.is_dir()}
        earlier, self._last = self._last, state
        if earlier in (None, state):  # a kill here leaves what a kill at the point before does
            return
        self.count += 1
        # The number of points is not known in advance. When there are too many, every second one goes.
        if len(self._kept) >= 2 * self._most:
            self._stride *= 2
            for number in [each for each in self._kept if (each - 1) % self._stride]:
                shutil.rmtree(self._kept.pop(number).copy.path)
        if (self.count - 1) % self._stride == 0:
            names = (" to " if call.verb == "renamed" else " and ").join(f"`{path}`" for path in inside)
            copy = self._folder.copy_to(self._scratch / f"kill{self.count}")
            self._kept[self.count] = KillPoint(f"{call.verb} {names}", copy)
