"""A msgpack file of Flax, T5X or early Orbax, and the arrays that it only points at."""

from pathlib import Path
from typing import Any

import msgpack

from compat.checkpoints.identified import NO_CHECKSUM, DamageError, Identified
from compat.checkpoints.zarr_stores import store_in
from compat.model.wording import count_of
from compat.worker.readers.pointers import pointed_at, pointers_in


def looks_like_msgpack(head: bytes) -> bool:
    """A map whose first key is text."""
    start = {0xDE: 3, 0xDF: 5}.get(head[0], 1 if 0x81 <= head[0] <= 0x8F else 0) if head else 0
    return 0 < start < len(head) and (0xA0 <= head[start] <= 0xBF or head[start] in (0xD9, 0xDA))


def skeleton(path: Path) -> Any:
    """The tree without its arrays."""
    with path.open("rb") as file:
        unpacker = msgpack.Unpacker(file, max_buffer_size=0, strict_map_key=False, ext_hook=lambda *_: None)
        try:
            tree = unpacker.unpack()
        except (msgpack.UnpackException, ValueError, TypeError) as error:
            raise DamageError(f"{path} is truncated or damaged: it is not whole msgpack") from error
    if unpacker.tell() != path.stat().st_size:
        raise DamageError(f"{path} is damaged: its msgpack ends after {unpacker.tell():,} bytes, and more follow")
    return tree


def msgpack_file(path: Path, _: bool = True) -> Identified:
    pointers = dict(pointers_in(skeleton(path)))
    files, proof = {path}, NO_CHECKSUM
    for keys, pointer in pointers.items():
        folder = pointed_at(pointer, path)
        if not folder.is_dir() or not (store := store_in(folder)).shapes:
            name = "/".join(map(str, keys))
            raise DamageError(f"{path} only points at {name}, and the array that should be in {folder} is missing")
        files |= store.files
        proof = store.proof if store.may_lack_chunks or proof == NO_CHECKSUM else proof
    what = "a Flax msgpack file" + (f" that points at {count_of(len(pointers), 'array')} beside it" if pointers else "")
    return Identified("msgpack", path, what, frozenset(files), proof)
