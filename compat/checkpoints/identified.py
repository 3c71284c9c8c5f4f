"""What the files of a checkpoint say about it, before any library has touched them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from compat.model.errors import UsageError

Kind = Literal["orbax", "json", "msgpack", "dcp", "torch-file", "safetensors", "pickle", "numpy", "hdf5"]
NO_CHECKSUM = "this format has no checksum of its values, so a changed bit in one would not show"


class DamageError(UsageError):
    """The files themselves show that they are not whole."""


class UnknownFormatError(UsageError):
    """Nothing is wrong with it as far as we can see, but it is no format of ours."""


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    parts: tuple[int, ...]  # into how many parts each dimension was split


@dataclass(frozen=True)
class Identified:
    """One item of a checkpoint: what a library reads with one call."""

    kind: Kind
    path: Path
    what: str
    files: frozenset[Path]  # that were verified
    proof: str  # what the format let us verify, and what it cannot show
    writers: str = ""
    topology: str = ""
    ranks: int | None = None
    name: str = ""  # among several items
    framework: str | None = None  # that it needs, where its kind does not say
    has_arrays: bool = True
    untrusted: str = ""  # why it must not be unpickled without --trust
    keys: tuple[str, ...] = ()
    arrays: Mapping[str, StoredArray] = field(default_factory=dict)
    nesting: Mapping[str, tuple[str | int, ...]] = field(default_factory=dict)  # the key paths behind DCP's flat keys
    ties: tuple[tuple[str, ...], ...] = ()  # key paths that share one tensor
    # A trainer's arguments, or the notes in a safetensors header.
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    # What DeepSpeed and Megatron record of their ranks. An entry that is no number says only whether it holds anything.
    entries: Mapping[str, Any] = field(default_factory=dict, compare=False)
    is_one_shard: bool = False  # it holds only one rank's part of each tensor
    is_one_array: bool = False  # an Orbax item that ArraySave wrote

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{path} is truncated or damaged: it is not whole JSON") from error


def read_object(path: Path) -> dict[str, Any]:
    """Empty if the file is not there."""
    found = read_json(path) if path.is_file() else {}
    if not isinstance(found, dict):
        raise DamageError(f"{path} is damaged: it is not a JSON object")
    return found


def require_size(path: Path, needed: int, by: str) -> None:
    if not path.is_file():
        raise DamageError(f"{path} is missing, and {by} needs it")
    if (size := path.stat().st_size) < needed:
        raise DamageError(f"{path} is truncated: it has {size:,} bytes, and {by} needs {needed:,}")


# FORWARD
from compat.model.wording import MOST_LISTED as SHOWN
from compat.model.wording import count_of as counted
from compat.model.wording import first_few as some
