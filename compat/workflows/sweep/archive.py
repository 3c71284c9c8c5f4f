"""What sweeps have saved and measured. Each entry is found by its locks, its subject and the code that ran it."""

import functools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from compat.engine.journal import OutcomeLog
from compat.judge.errors import failed
from compat.model.errors import UsageError
from compat.model.history import Checkpoint, Step
from compat.model.ids import id_of
from compat.model.locations import MATRIX, PACKAGE
from compat.model.verdicts import Outcome
from compat.stacks.environments import folder_name
from compat.subjects.kept import MANIFEST, read_kept, write_kept
from compat.subjects.subject import Subject
from compat.worker.messages import Action
from compat.workflows.sweep.members import Member

# All that runs a save or a load, or judges it.
CODE = ("worker", "judge", "engine", "processes", "subjects/kept.py", "workflows/sweep/visits.py")


def code_id() -> str:
    files = [file for name in CODE for file in sorted((PACKAGE / name).rglob("*.py")) or [PACKAGE / name]]
    return id_of(b"\0".join(file.read_bytes() for file in files))


class Archive:
    """A folder for each member. A pair's outcome lies with its later release, which so holds its row and column."""

    def __init__(self, root: Path, writer: str = "all") -> None:
        """Each `writer` has files of its own, so the archives of several shards can be copied into one."""
        self.root, self.folder, self._writer = root, root / code_id(), writer
        self._log = OutcomeLog(self.folder.glob("*/outcomes-*.jsonl"))

    def outcome(self, subject: Subject, saver: Member, loader: Member) -> Outcome | None:
        """As in a `run`, a stack that does not resolve outranks what the save came to."""
        if error := saver.error or loader.error:
            return failed("broken-stack", error)
        saved = self._log.get(save_key(subject, saver))
        return saved if saved and saved.verdict != "pass" else self._log.get(_load_key(subject, saver, loader))

    def has_checkpoint(self, subject: Subject, saver: Member) -> bool:
        return (self._kept(subject, saver) / MANIFEST).is_file()

    def checkpoint(self, subject: Subject, saver: Member) -> Checkpoint:
        try:
            return read_kept(self._kept(subject, saver), subject.conduct.well_formed)[1]
        except UsageError as error:
            raise UsageError(f"{error}. Delete that folder, and the sweep will save it again") from error

    def add_save(self, subject: Subject, saver: Member, outcome: Outcome, saved: Checkpoint | None) -> None:
        if saved:
            shutil.rmtree(folder := self._kept(subject, saver), ignore_errors=True)
            write_kept(saved, folder, saver.label, saver.info, subject.topology("save"))
        self._add(saver, save_key(subject, saver), outcome)

    def add_load(self, subject: Subject, saver: Member, loader: Member, outcome: Outcome) -> None:
        releases = [member for member in (saver, loader) if member.release]
        owner = max(releases, key=lambda member: member.release.version if member.release else 0, default=loader)
        self._add(owner, _load_key(subject, saver, loader), outcome)

    def room_within(self, budget: float) -> float:
        """The bytes that it leaves. What other versions of the code measured goes first."""
        if (room := budget - _size(self.root)) < budget / 2:
            for other in list(self._of_other_code()):
                shutil.rmtree(other)
            room = budget - _size(self.root)
        if room < 0:
            raise UsageError(f"the archive alone takes {(budget - room) / 1e9:.2f} GB; raise --disk to go on")
        return room

    def _of_other_code(self) -> Iterator[Path]:
        return (each for each in self.root.glob("*") if each != self.folder and any(each.glob("*/outcomes-*.jsonl")))

    def _add(self, owner: Member, key: str, outcome: Outcome) -> None:
        self._log.add(self._folder_of(owner) / f"outcomes-{self._writer}.jsonl", key, outcome)

    def _kept(self, subject: Subject, saver: Member) -> Path:
        return self._folder_of(saver) / id_of(save_key(subject, saver))

    def _folder_of(self, member: Member) -> Path:
        return self.folder / folder_name(member.label).replace("__", "_")[:120]


def save_key(subject: Subject, saver: Member) -> str:
    """The same for subjects that differ only in how they are loaded."""
    return f"{saver.key} {_step_id(subject, 'save')}"


def _load_key(subject: Subject, saver: Member, loader: Member) -> str:
    return f"{save_key(subject, saver)} {loader.key} {_step_id(subject, 'load')}"


@functools.cache
def _step_id(subject: Subject, action: Action) -> str:
    def described(step: Step | None) -> object:
        return step and [step.topology, step.frameworks, step.save, step.load, described(step.control)]

    saving, loading = subject.history("", "").steps
    text = json.dumps([described(saving if action == "save" else loading), subject.files()])
    return id_of(text.replace(json.dumps(str(MATRIX))[1:-1], ""))


def _size(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
