"""Sort the checkpoints of many releases into classes, so that a release need load only one of each.

Two checkpoints are of one class if their files have the same outline, and the runs that saved them went alike.
"""

import contextlib
import io
import json
import pickletools
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from compat.checkpoints.formats.zarr import MANIFEST, read_database
from compat.judge.ranks import judge
from compat.judge.trees import ComparisonRules
from compat.model.history import Checkpoint
from compat.subjects.subject import Subject
from compat.workflows.sweep.archive import Archive, Member

# Another release may sum in another order, so trained values differ in their last bits.
ALIKE = ComparisonRules({"*": (1e-4, 1e-6)})
FLEETING_KEY = re.compile(r"timestamp|date_saved|object_id")
FLEETING_TEXT = re.compile(r"/.*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # a path, or a UUID
WORD = re.compile(rb"[a-z_]{6,}")
NO_CONTENT = ("FRAME", "MEMOIZE", "BINPUT", "LONG_BINPUT", "BINGET", "LONG_BINGET")


@dataclass
class Classes:
    """These are the classes of one subject's checkpoints. The first member of each stands for it."""

    subject: Subject
    archive: Archive
    never_read: Collection[str] = ()
    first_of: dict[Member, Member] = field(default_factory=dict)
    _firsts: list[tuple[Member, object, Checkpoint]] = field(default_factory=list)

    @property
    def firsts(self) -> list[Member]:
        return [member for member, _, _ in self._firsts]

    def add(self, member: Member) -> None:
        """Give a member its class, if it could save."""
        if not self.archive.has_checkpoint(self.subject, member):
            return
        saved = self.archive.checkpoint(self.subject, member)
        outline = Outliner(set(member.resolution.versions.values())).of_folder(saved.path, self.never_read)
        alike = (first for first, its, other in self._firsts if its == outline and _went_alike(other, saved))
        self.first_of[member] = next(alike, member)
        if self.first_of[member] is member:
            self._firsts.append((member, outline, saved))


def _went_alike(one: Checkpoint, other: Checkpoint) -> bool:
    return judge(one.states, other.states, [None] * len(other.states), ALIKE).verdict == "pass"


@dataclass(frozen=True)
class Outliner:
    """An outline holds all names, keys, types, shapes and settings of a checkpoint.

    It leaves out the values of arrays and floats, times and paths, and all of the writer's `versions` but their
    first number.
    """

    versions: Collection[str]

    def of_folder(self, folder: Path, never_read: Collection[str] = ()) -> dict[str, object]:
        found: dict[str, object] = {}
        is_database = (folder / MANIFEST).is_file()
        for path in sorted(folder.iterdir()):
            if any(fnmatchcase(path.name, pattern) for pattern in never_read):
                continue
            if is_database and path.name == MANIFEST:
                store = read_database(folder)
                found[path.name] = sorted(store.keys), {k: self.of_file(v) for k, v in store.descriptions.items()}
            elif is_database and (path.name == "d" or path.name.startswith("ocdbt.")):
                found[path.name] = None  # its files have random names
            elif path.is_dir():
                found[path.name] = self.of_folder(path, never_read)
            elif (folder / ".zarray").exists() and path.name != ".zarray":
                found[path.name] = None  # a compressed chunk, whose size depends on its values
            else:
                found[path.name] = self.of_file(path.read_bytes())
        return found

    def of_file(self, data: bytes) -> object:
        with contextlib.suppress(ValueError):
            return self._of_json(json.loads(data))
        if data[8:9] == b"{":  # safetensors
            with contextlib.suppress(ValueError):
                return self._of_json(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]))
        if data.startswith(b"PK\x03\x04"):
            return list(self._of_archives(data))
        if data.startswith(b"\x80") and data.endswith(b"."):
            with contextlib.suppress(ValueError):
                operations = (each for each in pickletools.genops(data) if each[0].name not in NO_CONTENT)
                return [(operation.name, self._of_json(argument)) for operation, argument, _ in operations]
        return len(data), WORD.findall(data)

    def _of_archives(self, data: bytes) -> Iterator[object]:
        """DCP writes one archive after the other into a file, and `zipfile` reads the last."""
        while data.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for entry in archive.infolist():
                    is_values = re.search(r"/data/\d+$|serialization_id$", entry.filename)
                    yield entry.filename, entry.file_size if is_values else self.of_file(archive.read(entry))
                data = data[: min(entry.header_offset for entry in archive.infolist())]
        yield len(data)

    def _of_json(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: None if FLEETING_KEY.search(key) else self._of_json(each) for key, each in value.items()}
        if isinstance(value, list):  # a list of names may have been a set
            return sorted(value) if all(isinstance(each, str) for each in value) else list(map(self._of_json, value))
        if isinstance(value, str):
            is_version = value.partition("+")[0] in self.versions
            return value.partition(".")[0] if is_version else "" if FLEETING_TEXT.fullmatch(value) else value
        return float if isinstance(value, float) else len(value) if isinstance(value, bytes | bytearray) else value
