"""The standalone script of a fault ends with this code, which saves, strikes at one point, loads and compares."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from ..standalone import await_ranks, differences, end_rank, flatten_state, start_ranks
from .damage import copy_job, damage_file
from .file_calls import check_in, hold_file_calls
from .points import BLOCKED, FATAL, LOST, MIXED, NOT_BACK, UNNOTICED, UNSAID, Point
from .watcher import Watch, WatchedRank


class Replay:
    """`steps` gives the function, processes, devices and start-up functions of `save`, `load` and `again`."""

    def __init__(self, steps: dict[str, Any], point: Point, rules: Any) -> None:
        self.steps, self.point, self.rules = steps, point, rules
        self.folder = Path(sys.argv[2]).resolve()
        self.directory = self.folder / "job" / "checkpoint"
        self.is_damage = point.how not in ("kill", "kill-all", "full-disk")

    def main(self) -> None:
        if sys.argv[3:4] == ["rank"]:
            self.rank(*sys.argv[4:])
        elif sys.argv[1] == "save":
            self.save_and_strike()
        else:
            failing = self.restart()
            print(f"Found: {failing}" if failing else "The checkpoint held.")
            sys.exit(bool(failing))

    def rank(self, action: str, step: str, name: str) -> None:
        function, _, devices, starters = self.steps[action]
        for start in starters:
            start(devices)
        if name == "struck":
            socket.send_fds(socket.socket(fileno=os.dup(0)), [b"."], [hold_file_calls()])
            check_in()
        state = function(self.directory) if action == "load" else function(self.directory, int(step))
        found = dict(flatten_state(state, "", "values", {})), self.rules()
        (self.folder / f"{name}-{os.environ['RANK']}.pickle").write_bytes(pickle.dumps(found))
        end_rank()

    def run(self, action: str, step: int, name: str) -> list[int | None]:
        return await_ranks(start_ranks(self.steps[action][1], self.folder, [action, str(step), name]))

    def save_and_strike(self) -> None:
        """Save step 2 to its end, to learn its state. Then undo that, and strike."""
        job = self.directory.parent
        self.directory.mkdir(parents=True)
        for step in (1, 2):
            if set(self.run("save", step, f"step{step}")) != {0}:
                sys.exit(f"step {step} could not be saved")
            copy_job(job, self.folder / f"after{step}")
        copy_job(self.folder / "after1", job)
        if self.is_damage:
            damage_file(self.directory, self.point, self.folder / "after2" / "checkpoint")
            return
        watch = self.strike(restarting=False)
        if watch.disturbed:
            copy_job(self.folder / "after1", job)
            for file in self.folder.glob("struck-*.pickle"):
                file.unlink()
            watch = self.strike(restarting=True)
        print(f"Struck before: {watch.struck}")

    def strike(self, restarting: bool) -> Watch:
        pairs = [socket.socketpair() for _ in range(self.steps["save"][1])]
        ranks = start_ranks(len(pairs), self.folder, ["save", "2", "struck"], [theirs for _, theirs in pairs])
        try:
            for _, theirs in pairs:
                theirs.close()
            held = [(socket.recv_fds(ours, 1, 1)[1][0], ours.fileno()) for ours, _ in pairs]
            watch = Watch(self.directory, self.point, patience=10, restarting=restarting)
            watch.follow([WatchedRank(rank.pid, *each) for rank, each in zip(ranks, held)], timeout=600)
        finally:
            for rank in ranks:
                os.killpg(rank.pid, signal.SIGKILL)
                rank.wait()
        return watch

    def differences_from(self, name: str) -> list[str]:
        saved, loaded = (
            [pickle.loads(file.read_bytes()) for file in sorted(self.folder.glob(f"{each}-*.pickle"))]
            for each in (name, "loaded")
        )
        return list(differences([each[0] for each in saved], [each[0] for each in loaded], loaded[0][1]))

    def restart(self) -> str:
        if set(codes := self.run("load", 0, "loaded")) != {0}:
            return LOST if not self.is_damage else "" if 1 in codes else FATAL
        wrong = {step: self.differences_from(f"step{step}") for step in ((1,) if self.is_damage else (1, 2))}
        if all(wrong.values()):
            print(*(f"Not step {step}: {line}" for step in wrong for line in wrong[step][:10]), sep="\n")
            return UNNOTICED if self.is_damage else MIXED
        if wrong.get(2) and len(list(self.folder.glob("struck-*.pickle"))) == self.steps["save"][1]:
            return UNSAID
        if "again" not in self.steps:
            return ""
        if set(self.run("again", 3 if wrong[1] else 2, "again")) != {0}:
            return BLOCKED
        return NOT_BACK if set(self.run("load", 0, "loaded")) != {0} or self.differences_from("again") else ""
