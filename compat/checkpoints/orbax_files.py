"""Read what an Orbax folder says about itself. The version bounds are those of the pinned stacks' own files."""

import base64
import binascii
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compat.checkpoints.identified import DamageError, Identified, StoredArray, read_json, read_object
from compat.checkpoints.msgpack_files import looks_like_msgpack, skeleton
from compat.checkpoints.zarr_stores import MANIFEST, store_in
from compat.model.wording import count_of
from compat.worker.readers.pointers import pointers_in
from compat.worker.readers.trees import leaves_of

STEP_METADATA, COMMIT = "_CHECKPOINT_METADATA", "commit_success.txt"
PLACEHOLDER = "PLACEHOLDER://"
EMPTY_TYPES = ("None", "Dict", "List", "Tuple", "NamedTuple")
# What a JSON item of a step is called inside its folder.
ONE_ARRAY = "checkpoint/.zarray"  # of an item that is one array, and no tree
METRICS = "metrics"
JSON_ITEMS = ("metadata", METRICS)
# The fields of a step's metadata that a manager validates, of every step.
STEP_FIELDS = {
    "item_handlers": (dict, str),
    "metrics": (dict,),
    "init_timestamp_nsecs": (int,),
    "commit_timestamp_nsecs": (int,),
    "performance_metrics": (dict,),
    "custom_metadata": (dict,),
}


def has_tree_files(path: Path) -> bool:
    return any((path / name).exists() for name in ("_METADATA", MANIFEST, "_sharding", "ocdbt.process_0", ONE_ARRAY))


def is_manager_step(path: Path) -> bool:
    """Return whether a folder has one folder for each item, as a CheckpointManager writes it."""
    if not path.is_dir() or has_tree_files(path):
        return False
    if (path / STEP_METADATA).exists():
        return True
    # An Orbax that writes that file would have written one for the step too.
    items = (item for item in path.iterdir() if not item.name.isdigit() and not (item / STEP_METADATA).exists())
    return any(has_tree_files(item) or (item.name == "default" and (item / "checkpoint").is_file()) for item in items)


def is_marked_step(path: Path) -> bool:
    """Return whether more than its shape says that a manager wrote it. A loop of one's own can make that shape too."""
    return (path / STEP_METADATA).exists() or (path / "default").exists()


def is_orbax_save(path: Path) -> bool:
    """Return whether Orbax wrote a folder with one call, as a step or as a tree."""
    return path.is_dir() and (is_manager_step(path) or is_tree(path))


def is_tree(path: Path) -> bool:
    if has_tree_files(path):
        return True
    if not (aggregate := path / "checkpoint").is_file():
        return False
    with aggregate.open("rb") as file:  # TensorFlow has a text file of that name
        is_msgpack = looks_like_msgpack(file.read(8))
    return is_msgpack and not any(pointers_in(skeleton(aggregate)))  # with those, it is T5X's


def tree_folder(path: Path) -> Identified:
    metadata = read_object(path / "_METADATA")
    has_aggregate = (path / "checkpoint").is_file()
    aggregate = skeleton(path / "checkpoint") if has_aggregate else {}
    is_one_array = (path / ONE_ARRAY).exists() and len(metadata.get("tree_metadata", ())) <= 1
    if not has_aggregate and not metadata and not is_one_array:
        raise DamageError(f"{path} is an unfinished or incomplete save: it has neither _METADATA nor a checkpoint file")
    writers = len(list(path.glob("ocdbt.process_*")))
    if writers and not (path / MANIFEST).exists():
        raise DamageError(f"{path} is an unfinished save: it lacks {MANIFEST}, which merges the data of its processes")
    store = store_in(path, bool(metadata.get("store_array_data_equal_to_fill_value")))
    strings = read_object(path / "_strings.json")
    try:
        promised = dict.fromkeys(_promised(metadata, aggregate))
        shardings = shardings_of(path)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamageError(f"{path} is damaged: its _METADATA or _sharding is not as Orbax writes it") from error
    held = {name.removesuffix("/") for name in (*store.shapes, *strings)}
    if absent := [name for name in promised if name not in held and not (path / name / "_strings.json").exists()]:
        more = f" and {count_of(len(absent) - 1, 'other leaf', 'other leaves')}" if absent[1:] else ""
        raise DamageError(f"{path} is incomplete: its metadata lists {absent[0]}{more}, whose data is missing")
    details = sorted(path.glob("array_metadatas/process_*"))
    for file in details:
        arrays_listed_in(file)
    meshes = {
        str(dict(zip(s.get("axis_names", ()), s["shape"], strict=False))): math.prod(s["shape"])
        for s in shardings.values()
        if "shape" in s
    }
    topology = [f"{count} devices as mesh {mesh}" for mesh, count in meshes.items()]
    if shardings and not meshes:
        topology.append("one device")
    if writers:
        topology.append(f"{count_of(writers, 'process', 'processes')} wrote data")
    layout = "OCDBT" if writers else "legacy msgpack" if has_aggregate else "one folder for each array"
    own = (path / name for name in ("_METADATA", "_sharding", "_strings.json", "checkpoint"))
    return Identified(
        "orbax",
        path,
        f"an Orbax checkpoint ({layout}{', zarr3' if metadata.get('use_zarr3') else ''})",
        frozenset([*store.files, *details, *filter(Path.is_file, own)]),
        store.proof,
        _writers(path, metadata, has_aggregate),
        "; ".join(topology),
        ranks=max(meshes.values(), default=1),
        keys=tuple(promised),
        arrays={name: StoredArray(store.shapes.get(name, ()), _parts(each)) for name, each in shardings.items()},
        is_one_array=is_one_array,
    )


def json_item(file: Path) -> Identified:
    read_json(file)
    return Identified("json", file, "a JSON item", frozenset([file]), "it is whole JSON", has_arrays=False)


def listed_items(step: Path) -> list[str]:
    """Newer versions list the items of a step."""
    handlers = read_object(step / STEP_METADATA).get("item_handlers")
    return list(handlers) if isinstance(handlers, dict) else []


def require_openable(step: Path) -> str:
    """Raise if an earlier step keeps a manager from opening its run. Return a remark on harm that it lets pass."""
    if (metrics := step / METRICS / METRICS).is_file():
        read_json(metrics)
    try:
        found = read_json(file) if (file := step / STEP_METADATA).is_file() else {}
    except DamageError as error:
        return f"{error}. Orbax opens the run all the same"
    if not isinstance(found, dict) or any(
        found.get(name) is not None and not isinstance(found[name], types) for name, types in STEP_FIELDS.items()
    ):
        raise DamageError(f"{file} is damaged: it is not as Orbax writes it")
    return ""


def arrays_listed_in(file: Path) -> list[Any]:
    """A manager's restore reads these, though a load with no target does not."""
    try:
        arrays = [each["array_metadata"] for each in read_object(file)["array_metadatas"]]
        return [{name: each[name] for name in ("param_name", "write_shape", "chunk_shape")} | each for each in arrays]
    except (LookupError, TypeError) as error:
        raise DamageError(f"{file} is damaged: it is not as Orbax writes it") from error


def _promised(metadata: dict[str, Any], aggregate: Any) -> Iterator[str]:
    """The leaves whose data must lie outside these two files."""
    for leaf in metadata.get("tree_metadata", {}).values():
        value = leaf["value_metadata"]
        # An early Orbax keeps some leaves in its checkpoint file, and says of those too that they are not to be read.
        if not value["skip_deserialize"] or (not aggregate and value["value_type"] not in EMPTY_TYPES):
            yield ".".join(str(key["key"]) for key in leaf["key_metadata"])
    for _, leaf in leaves_of(aggregate):
        if isinstance(leaf, str) and leaf.startswith(PLACEHOLDER):
            yield leaf.removeprefix(PLACEHOLDER)


def _writers(path: Path, metadata: dict[str, Any], has_aggregate: bool) -> str:
    if (path / "array_metadatas").exists() or "custom_metadata" in metadata:
        return "an Orbax later than 0.11.0"
    if "store_array_data_equal_to_fill_value" in metadata:
        return "an Orbax later than 0.9.1 and earlier than 0.11.40"
    if not has_aggregate:
        return "an Orbax later than 0.4.8 and earlier than 0.10.3"
    return "an Orbax earlier than 0.5.23"


def shardings_of(path: Path) -> dict[str, dict[str, Any]]:
    found = {}
    for key, text in read_object(path / "_sharding").items():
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
