"""What an Orbax checkpoint says beside its values, and how that is carried into a folder that `convert` wrote."""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from compat.checkpoints.identified import read_json, read_object
from compat.checkpoints.orbax_files import STEP_METADATA, arrays_listed_in, shardings_of

TREE_METADATA, ROOT_METADATA = "_METADATA", "_ROOT_METADATA"
# With `support_rich_types`, this part of a tree's metadata holds the classes of its containers.
RICH_TYPES = "value_metadata_tree"
CPU = re.compile(r"(?:TFRT_CPU_|cpu:)(\d+)")
JAX_RENAMES_CPUS = Version("0.7.0")
# Earlier releases may look for a run's metadata in metadata/metadata.
ORBAX_READS_ROOT_METADATA = Version("0.11.40")
Keys = tuple[str, ...]


def random_keys_in(tree: Path) -> dict[str, str]:
    """Return the generator of each typed random key, by the name of its array."""
    found = {}
    for file in tree.glob("array_metadatas/process_*"):
        for array in arrays_listed_in(file):
            if generator := (array.get("ext_metadata") or {}).get("random_key_impl"):
                found[array["param_name"]] = re.findall(r"\w+", generator)[-1]  # also of PRNGSpec('rbg')
    return found


def own_metadata(file: Path) -> Any:
    """Return what the user stored in a tree's, a step's or a run's metadata file."""
    if file.name == "metadata":
        return read_json(file)
    found = read_object(file)
    custom = found.get("custom_metadata") or found.get("custom") or {}
    return {"custom_metadata": custom, "metrics": found["metrics"]} if found.get("metrics") else custom


def has_rich_types(tree: Path) -> bool:
    return RICH_TYPES in read_object(tree / TREE_METADATA)


def keeps_devices(tree: Path) -> bool:
    """Return whether the arrays go on naming their device. Those of a mesh do so only where rich types need it."""
    devices = {sharding.get("device_str") for sharding in shardings_of(tree).values()}
    return (len(devices) <= 1 and None not in devices) or has_rich_types(tree)


def restores_on_any_cpu(tree: Path) -> bool:
    """Return whether a restore with no target finds the devices that it asks for in a process with one CPU device."""
    return all(each.get("device_str") in ("cpu:0", "TFRT_CPU_0") for each in shardings_of(tree).values())


def carry_types(source: Path, target: Path, new_keys: Mapping[Keys, Keys], jax: Version) -> None:
    """Mark the leaves that were JAX arrays or scalars as such again, since they were all written through NumPy.

    The arrays of a mesh stay NumPy's, so that any other mesh can restore them.
    """
    old, metadata = _value_metadata(read_object(source / TREE_METADATA)), read_object(target / TREE_METADATA)
    new, shardings = _value_metadata(metadata), shardings_of(target)
    old_shardings, are_placed = shardings_of(source), keeps_devices(source)
    for keys, now in new_keys.items():
        was, sharding = old.get(keys, {}).get("value_type"), old_shardings.get(".".join(keys))
        if now in new and was == "scalar" and not old[keys]["skip_deserialize"]:  # else msgpack kept its type
            new[now]["value_type"] = was
        elif now in new and was == "jax.Array" and sharding and (are_placed or ".".join(now) in shardings):
            new[now]["value_type"], shardings[".".join(now)] = was, _for_jax(sharding, jax)
    if metadata:
        _write(target / TREE_METADATA, metadata)
    if shardings:
        named = {base64.urlsafe_b64encode(name.encode()).decode(): json.dumps(each) for name, each in shardings.items()}
        _write(target / "_sharding", named)


def carry_tree_metadata(source: Path, target: Path, with_rich_types: bool) -> None:
    names = ("custom_metadata", RICH_TYPES) if with_rich_types else ("custom_metadata",)
    if kept := {name: value for name, value in read_object(source / TREE_METADATA).items() if name in names and value}:
        _write(target / TREE_METADATA, read_object(target / TREE_METADATA) | kept)


def adapt_marker(file: Path, orbax: Version) -> None:
    """Make a copied metadata file true of its new folder, and readable by that release."""
    if file.name == STEP_METADATA and isinstance(handlers := read_object(file).get("item_handlers"), dict):
        kept = {name: handler for name, handler in handlers.items() if (file.parent / name).exists()}
        if kept != handlers:
            _write(file, read_object(file) | {"item_handlers": kept})
    elif file.name == ROOT_METADATA and orbax < ORBAX_READS_ROOT_METADATA:
        _write(file.with_name("metadata"), own_metadata(file))


def _value_metadata(metadata: Mapping[str, Any]) -> dict[Keys, dict[str, Any]]:
    leaves = metadata.get("tree_metadata", {}).values()
    return {tuple(str(key["key"]) for key in leaf["key_metadata"]): leaf["value_metadata"] for leaf in leaves}


def _for_jax(sharding: dict[str, Any], jax: Version) -> dict[str, Any]:
    if cpu := CPU.fullmatch(sharding.get("device_str", "")):
        return sharding | {"device_str": f"cpu:{cpu[1]}" if jax >= JAX_RENAMES_CPUS else f"TFRT_CPU_{cpu[1]}"}
    return sharding


def _write(file: Path, contents: Any) -> None:
    file.write_text(json.dumps(contents))
