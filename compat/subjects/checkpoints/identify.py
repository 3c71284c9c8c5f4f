"""Tell what a path holds, or name the reason why it holds no checkpoint."""

import json
import re
from dataclasses import replace
from pathlib import Path

from compat.model.errors import UsageError
from compat.subjects.checkpoints import orbax_files, torch_files
from compat.subjects.checkpoints.identified import Identified
from compat.worker.exports.files import INDEX

LFS_POINTER = b"version https://git-lfs"
UNFINISHED = re.compile(r"\.orbax-checkpoint-tmp")


class UnknownFormatError(UsageError):
    """Nothing is wrong with it as far as we can see, but it is no format of ours."""


def identify(path: Path) -> list[Identified]:
    """Several, for a manager's step with several items."""
    if UNFINISHED.search(path.name):
        raise UsageError(f"{path} is an unfinished save: Orbax renames this folder when the save completes")
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} is an empty folder")
    for file in files:
        if file.stat().st_size < 1024 and file.read_bytes().startswith(LFS_POINTER):
            raise UsageError(f"{file} is a Git LFS pointer, not the data; run `git lfs pull`")
    return _folder(path) if path.is_dir() else [_file(path)]


def _folder(path: Path) -> list[Identified]:
    if any(path.glob("*.distcp")) or (path / ".metadata").exists():
        return [torch_files.dcp_folder(path)]
    if orbax_files.is_tree(path):
        return [orbax_files.tree_folder(path)]
    if any(path.glob("*.safetensors")) or (path / INDEX).exists():
        return [_safetensors_folder(path)]
    inside = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    steps = [(int(m[1]), child) for child in inside if (m := re.fullmatch(r"(?:[A-Za-z]+[_-])?(\d+)", child.name))]
    unfinished = [child.name for child in inside if UNFINISHED.search(child.name)]
    if steps:
        note = f"the last of {len(steps)} steps" + (f"; {unfinished[0]} is unfinished" if unfinished else "")
        last = max(steps)[1]
        return [replace(found, what=f"{found.what}, in {last.name} ({note})") for found in identify(last)]
    if unfinished:
        raise UsageError(f"{path} holds an unfinished save: {unfinished[0]} was never renamed")
    if items := [child for child in inside if child.is_dir() and orbax_files.is_tree(child)]:
        return [replace(orbax_files.tree_folder(item), name=item.name if len(items) > 1 else "") for item in items]
    if len(inside) == 1:
        return identify(inside[0])
    raise UnknownFormatError(
        f"{path} is not an Orbax, DCP or safetensors folder; give the folder or file of one checkpoint"
    )


def _file(path: Path) -> Identified:
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise UsageError(f"{path} is an empty file")
    if head[8:9] == b"{" or path.suffix == ".safetensors":
        return Identified("safetensors", path, f"a safetensors file of {_check_safetensors(path)} tensors")
    if head.startswith(b"PK") or torch_files.LEGACY_MAGIC in head:
        return torch_files.single_file(path)
    if (0x81 <= head[0] <= 0x8F and head[1:4] != b"PNG") or head[0] in (0xDE, 0xDF):
        orbax_files.check_msgpack(path)
        return Identified("msgpack", path, "a Flax msgpack file")
    raise UnknownFormatError(f"{path} is not a torch.save, safetensors or Flax msgpack file")


def _safetensors_folder(path: Path) -> Identified:
    if (path / INDEX).exists():
        listed = orbax_files.read_object(path / INDEX).get("weight_map")
        if not isinstance(listed, dict):
            raise UsageError(f"{path / INDEX} is damaged: it has no weight_map")
        if missing := sorted(str(name) for name in listed.values() if not (path / str(name)).is_file()):
            raise UsageError(f"{path} is incomplete: its index lists {missing[0]}, which is missing")
    counts = [_check_safetensors(file) for file in sorted(path.glob("*.safetensors"))]
    return Identified("safetensors", path, f"{sum(counts)} tensors in {len(counts)} safetensors files")


def _check_safetensors(path: Path) -> int:
    size = path.stat().st_size
    with path.open("rb") as file:
        end = 8 + int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(end - 8)) if end <= min(size, 1 << 27) else {}
            header.pop("__metadata__", None)
            end += max((entry["data_offsets"][1] for entry in header.values()), default=0)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} has a damaged safetensors header") from error
    if size < end:
        raise UsageError(f"{path} is truncated: it has {size:,} bytes, and its header needs {end:,}")
    return len(header)
