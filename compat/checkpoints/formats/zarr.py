"""Verify the zarr arrays that TensorStore writes for Orbax and T5X: each chunk, and each file of an OCDBT database."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compat.checkpoints.files import DamageError, require_size
from compat.model.wording import count_of

ARRAY_FILES = (".zarray", "zarr.json")
MANIFEST = "manifest.ocdbt"
REFERENCE = re.compile(r"\w+:([^:]*):([^:]*):(\d+):(\d+)")


@dataclass
class ArrayStore:
    files: set[Path] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    descriptions: dict[str, bytes] = field(default_factory=dict)  # each array's description is under its key
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    may_lack_chunks: int = 0  # so many arrays lack a chunk, where that is how zeros are stored

    @property
    def proof(self) -> str:
        if self.may_lack_chunks:
            return (
                f"chunks are absent from {count_of(self.may_lack_chunks, 'array')}. This writer leaves out a chunk of "
                "zeros, so one that was lost cannot be told from that. Nor has the data a checksum"
            )
        return "every chunk is there. The data has no checksum, so a changed bit may not show"


def examine_store(folder: Path, stores_zeros: bool = False) -> ArrayStore:
    """Verify a folder that is an OCDBT database, or is an array, or has a folder for each array."""
    store = read_database(folder) if (folder / MANIFEST).exists() else _folders(folder)
    for key, text in store.descriptions.items():
        array = key.rpartition("/")[0]
        try:
            description = json.loads(text)
            store.shapes[array] = tuple(description["shape"])
            chunks = (f"{array}/{chunk}".lstrip("/") for chunk in _chunks(description))
            absent = next((chunk for chunk in chunks if chunk not in store.keys), None)
        except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
            raise DamageError(f"{folder / key} is truncated or damaged: it does not describe an array") from error
        if absent and (stores_zeros or description.get("fill_value") is None):
            raise DamageError(f"{folder} is incomplete: the chunk {absent} is missing, and some versions load zeros")
        store.may_lack_chunks += bool(absent)
    return store


def _chunks(array: dict[str, Any]) -> Iterator[str]:
    is_zarr2 = "chunks" in array
    sizes = array["chunks"] if is_zarr2 else array["chunk_grid"]["configuration"]["chunk_shape"]
    encoding = array.get("chunk_key_encoding", {})
    prefix = () if is_zarr2 or encoding.get("name") == "v2" else ("c",)
    separator = array.get("dimension_separator") or encoding.get("configuration", {}).get("separator")
    grid = (range(math.ceil(length / size)) for length, size in zip(array["shape"], sizes, strict=True))
    for index in itertools.product(*grid):
        yield (separator or ("/" if prefix else ".")).join(map(str, (*prefix, *index))) or "0"


def _folders(folder: Path) -> ArrayStore:
    store = ArrayStore()
    for description in (file for name in ARRAY_FILES for file in folder.rglob(name)):
        store.descriptions[description.relative_to(folder).as_posix()] = description.read_bytes()
        store.files |= {f for f in description.parent.rglob("*") if f.is_file() and _is_part(f.name)}
    for file in store.files:
        require_size(file, 1, "its array")
    store.keys = {file.relative_to(folder).as_posix() for file in store.files}
    return store


def _is_part(name: str) -> bool:
    return name in ARRAY_FILES or bool(re.fullmatch(r"c|[\d.]+", name))


def read_database(folder: Path) -> ArrayStore:
    """Follow the merged database down to each value. No load reads more than that of each process's own database."""
    import tensorstore  # it takes a while, and only Orbax needs it

    def dump(database: Path, reference: str | None = None) -> Any:
        file = _follow(database, reference, store) if reference else database / MANIFEST
        require_size(file, 1, "the OCDBT database")
        store.files.add(file)
        try:
            base = tensorstore.KvStore.open({"driver": "file", "path": f"{database.resolve()}/"}).result()
            return tensorstore.ocdbt.dump(base, reference).result()
        except ValueError as error:
            raise DamageError(f"{file} is truncated or damaged ({str(error).partition(' [')[0]})") from error

    def descend(reference: str) -> Iterator[Any]:
        for entry in dump(folder, reference)["entries"]:
            yield from descend(entry["location"]) if "location" in entry else [entry]

    store = ArrayStore()
    for database in (folder, *sorted(folder.glob("ocdbt.process_*"))):
        roots = [version["root"]["location"] for version in dump(database)["versions"] if "location" in version["root"]]
        for root in roots:
            _follow(database, root, store)
        for entry in descend(roots[-1]) if roots and database == folder else ():
            if "indirect_value" in entry:
                _follow(folder, entry["indirect_value"], store)
    base = {"driver": "file", "path": f"{folder.resolve()}/"}
    opened = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
    store.keys = {key.decode(errors="surrogateescape") for key in opened.list().result()}
    reads = {key: opened.read(key) for key in store.keys if key.rpartition("/")[2] in ARRAY_FILES}
    store.descriptions = {key: read.result().value for key, read in reads.items()}
    return store


def _follow(database: Path, reference: str, store: ArrayStore) -> Path:
    base, relative, offset, length = REFERENCE.findall(reference)[0]
    file = Path(database, base, relative)
    require_size(file, int(offset) + int(length), "the OCDBT database")
    store.files.add(file)
    return file
