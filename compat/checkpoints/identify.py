"""Tell what one file is by its first bytes, or by its name what it should have been."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path

from compat.checkpoints.array_files import HDF5_MAGIC, KERAS_WEIGHTS, hdf5_file, keras_file, npy_file, npz_file
from compat.checkpoints.identified import DamageError, Identified
from compat.checkpoints.msgpack_files import looks_like_msgpack, msgpack_file
from compat.checkpoints.pickled import ZIP_MAGIC, is_legacy
from compat.checkpoints.safetensors_files import safetensors_file
from compat.checkpoints.torch_files import plain_pickle, torch_file

Examine = Callable[[Path, bool], Identified]
# A file with such a name that is in no format of ours is damaged, and not just someone else's.
BY_NAME: dict[str, Examine] = {
    r".*\.safetensors": safetensors_file,
    r".*\.(pth?|pth\.tar|ckpt)": torch_file,
    r"((pytorch|adapter|diffusion_pytorch)_model|optimizer|scheduler|sampler|training_args)[-\w.]*\.bin": torch_file,
    r".*\.(pkl|pickle)": plain_pickle,
    r".*\.msgpack|checkpoint_\d+": msgpack_file,
    r".*\.(npy|eqx)": npy_file,
    r".*\.npz": npz_file,
    r".*\.keras": keras_file,
    r".*\.(h5|hdf5)": hdf5_file,
}
LFS_POINTER = b"version https://git-lfs"
WEB_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<!doctype html|<html|<head|<\?xml[^>]*>\s*<error)")
COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"\x78\x5e", b"\x78\x9c")
TEXT = (".html", ".htm", ".xml", ".md", ".txt", ".log", ".jinja", ".svg")


def is_needed(path: Path) -> bool:
    """Whether its name says that it belongs to a checkpoint."""
    return bool(_named(path)) or path.suffix in (".json", ".bin") or path.name in ("checkpoint", "metadata")


def refuse_stand_in(path: Path) -> None:
    """What a failed download leaves in place of a file."""
    if not path.exists():
        raise DamageError(f"{path} is a link to {path.readlink()}, which is missing")
    head = _head(path, 256)
    if head.startswith(LFS_POINTER):
        raise DamageError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
    if WEB_PAGE.match(head) and path.suffix not in TEXT:
        raise DamageError(f"{path} is an HTML error page, not the data; download it again")


def identify(path: Path, deep: bool) -> Identified | None:
    """None if nothing says that it is part of a checkpoint."""
    head, named = _head(path, 64), _named(path)
    if (named or path.name == "checkpoint") and not head:
        raise DamageError(f"{path} is an empty file")
    examine = _by_contents(path, head, named) or (None if head.startswith(COMPRESSED) else named)
    return examine(path, deep) if examine else None


def _named(path: Path) -> Examine | None:
    return next((each for name, each in BY_NAME.items() if re.fullmatch(name, path.name, re.I | re.S)), None)


def _by_contents(path: Path, head: bytes, named: Examine | None) -> Examine | None:
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return safetensors_file
    if head.startswith(ZIP_MAGIC):
        return _by_records(path, named)
    if is_legacy(head):
        return torch_file
    if head.startswith(b"\x93NUMPY"):
        return npy_file
    if head.startswith(HDF5_MAGIC):
        return hdf5_file
    # These two have no magic number, and the first bytes of raw data can look like them.
    if named or path.suffix not in (".bin", ".idx", ".dat", ".raw"):
        if re.match(rb"\x80[\x02-\x05]", head):
            return plain_pickle
        if looks_like_msgpack(head):
            return msgpack_file
    return None


def _by_records(path: Path, named: Examine | None) -> Examine | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return named if named in (npz_file, keras_file) else torch_file
    if any(name.lower().endswith("/data.pkl") for name in names):
        return torch_file
    if KERAS_WEIGHTS in names:
        return keras_file
    return npz_file if names and all(name.endswith(".npy") for name in names) else None


def _head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
