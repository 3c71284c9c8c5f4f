"""Recognise, verify and read a msgpack file of Flax, T5X or early Orbax, and the arrays that it only points at."""

from pathlib import Path
from typing import Any

import msgpack

from compat.checkpoints.files import DamageError
from compat.checkpoints.formats.zarr import examine_store
from compat.checkpoints.item import AS_NAME, NO_CHECKSUM, CheckpointFormat, FileType, Item, Reader
from compat.model.wording import count_of
from compat.worker.checkpoints.leaves import pointer_target, pointers_in

MSGPACK = CheckpointFormat(
    "msgpack", Reader("flax_msgpack", "flax.serialization", "jax", ("read_msgpack",)), key_kind=AS_NAME
)


def looks_like_msgpack(head: bytes) -> bool:
    """Return whether the bytes begin a map whose first key is text."""
    start = {0xDE: 3, 0xDF: 5}.get(head[0], 1 if 0x81 <= head[0] <= 0x8F else 0) if head else 0
    return 0 < start < len(head) and (0xA0 <= head[start] <= 0xBF or head[start] in (0xD9, 0xDA))


def msgpack_skeleton(path: Path) -> Any:
    """Return the file's tree without its arrays."""
    with path.open("rb") as file:
        unpacker = msgpack.Unpacker(file, max_buffer_size=0, strict_map_key=False, ext_hook=lambda *_: None)
        try:
            tree = unpacker.unpack()
        except (msgpack.UnpackException, ValueError, TypeError) as error:
            raise DamageError(f"{path} is truncated or damaged: it is not whole msgpack") from error
    if unpacker.tell() != path.stat().st_size:
        raise DamageError(f"{path} is damaged: its msgpack ends after {unpacker.tell():,} bytes, and more follow")
    return tree


def examine_msgpack(path: Path, _: bool = True) -> Item:
    pointers = dict(pointers_in(msgpack_skeleton(path)))
    files, proof = {path}, NO_CHECKSUM
    for keys, pointer in pointers.items():
        folder = pointer_target(pointer, path)
        if not folder.is_dir() or not (store := examine_store(folder)).shapes:
            name = "/".join(map(str, keys))
            raise DamageError(f"{path} only points at {name}, and the array that should be in {folder} is missing")
        files |= store.files
        proof = store.proof if store.may_lack_chunks or proof == NO_CHECKSUM else proof
    what = "a Flax msgpack file" + (f" that points at {count_of(len(pointers), 'array')} beside it" if pointers else "")
    return Item(MSGPACK, path, what, frozenset(files), proof)


MSGPACK_FILE = FileType(examine_msgpack, r".*\.msgpack|checkpoint_\d+", looks_like_msgpack, has_magic=False)
