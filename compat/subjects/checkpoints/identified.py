"""What the files of a checkpoint say about it, before any library has touched them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    parts: tuple[int, ...]  # into how many parts each dimension was split


@dataclass(frozen=True)
class Identified:
    kind: Literal["orbax", "msgpack", "dcp", "torch-file", "safetensors"]
    path: Path
    what: str
    writers: str = "the files do not show it"
    topology: str = "the files do not show it"
    ranks: int | None = None
    keys: tuple[str, ...] = ()
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    untrusted: str = ""  # why it must not be unpickled without --trust
    name: str = ""  # among the items of one step
