"""Read what an Orbax folder says about itself. The version bounds are those of the pinned stacks' own files."""

import base64
import binascii
import json
import math
from pathlib import Path
from typing import Any

import msgpack

from compat.model.errors import UsageError
from compat.subjects.checkpoints.identified import Identified, StoredArray


def is_tree(path: Path) -> bool:
    aggregate = path / "checkpoint"
    is_aggregate = aggregate.is_file() and not any(path.glob("*.index"))  # TensorFlow has a file of that name too
    return (path / "_METADATA").is_file() or (path / "manifest.ocdbt").is_file() or is_aggregate


def tree_folder(path: Path) -> Identified:
    metadata = read_object(path / "_METADATA") if (path / "_METADATA").exists() else {}
    has_aggregate = (path / "checkpoint").is_file()
    if has_aggregate:
        check_msgpack(path / "checkpoint")
    elif not metadata:
        raise UsageError(f"{path} is an unfinished or incomplete save: it has neither _METADATA nor a checkpoint file")
    writers = len(list(path.glob("ocdbt.process_*")))
    if writers and not (path / "manifest.ocdbt").exists():
        raise UsageError(f"{path} is an unfinished save: the data of its processes was never merged")
    shardings = _shardings(path)
    meshes = {
        str(dict(zip(s.get("axis_names", ()), s["shape"], strict=False))): math.prod(s["shape"])
        for s in shardings.values()
        if "shape" in s
    }
    topology = [f"{count} devices as mesh {mesh}" for mesh, count in meshes.items()]
    if shardings and not meshes:
        topology.append("one device")
    if writers:
        topology.append(f"{writers} process{'' if writers == 1 else 'es'} wrote data")
    layout = "OCDBT" if writers else "legacy msgpack" if has_aggregate else "one folder for each array"
    return Identified(
        "orbax",
        path,
        f"an Orbax checkpoint ({layout}{', zarr3' if metadata.get('use_zarr3') else ''})",
        _writers(path, metadata, has_aggregate),
        "; ".join(topology) or Identified.topology,
        ranks=max(meshes.values(), default=1),
        arrays={name: StoredArray((), _parts(sharding)) for name, sharding in shardings.items()},
    )


def read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is truncated or damaged: it is not whole JSON") from error


def check_msgpack(path: Path) -> None:
    with path.open("rb") as file:
        try:
            msgpack.Unpacker(file, max_buffer_size=0).skip()
        except (msgpack.UnpackException, ValueError) as error:
            raise UsageError(f"{path} is truncated or damaged: it is not whole msgpack") from error


def _writers(path: Path, metadata: dict[str, Any], has_aggregate: bool) -> str:
    if (path / "array_metadatas").exists() or "custom_metadata" in metadata:
        return "an Orbax later than 0.11.0"
    if "store_array_data_equal_to_fill_value" in metadata:
        return "an Orbax later than 0.9.1 and earlier than 0.11.40"
    if not has_aggregate:
        return "an Orbax later than 0.4.8 and earlier than 0.10.3"
    return "an Orbax earlier than 0.5.23"


def _shardings(path: Path) -> dict[str, dict[str, Any]]:
    found = {}
    for key, text in (read_object(path / "_sharding") if (path / "_sharding").exists() else {}).items():
        try:
            name = base64.urlsafe_b64decode(key).decode()
        except (binascii.Error, ValueError):  # early versions wrote the name itself
            name = key
        found[name] = json.loads(text)
    return found


def _parts(sharding: dict[str, Any]) -> tuple[int, ...]:
    sizes = dict(zip(sharding.get("axis_names", ()), sharding.get("shape", ()), strict=False))
    by_dimension = [[axes] if isinstance(axes, str) else axes or [] for axes in sharding.get("partition_spec", ())]
    return tuple(math.prod(sizes.get(axis, 1) for axis in axes) for axes in by_dimension)
