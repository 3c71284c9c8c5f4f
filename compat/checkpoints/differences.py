"""Find how two checkpoints differ apart from their values: in keys, containers, types, metadata and other files."""

import filecmp
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from compat.checkpoints import files
from compat.checkpoints.contents import LIKE_A_DICT, POSITIONS, FormChange, Key, Leaf, module_versions, path_of
from compat.checkpoints.files import DamageError, canonical_json, files_in, read_json
from compat.checkpoints.formats.huggingface import SET_FIELDS
from compat.checkpoints.item import AS_NAME, AS_TEXT


def differences_of_form(pairs: Sequence[tuple[Leaf, Leaf]], strict: bool = False) -> list[FormChange]:
    """Compare leaves with the same path in what both formats store. `strict` also holds lists to lists across them."""
    found: dict[FormChange, None] = {}
    for one, other in pairs:
        ours, theirs = one.item.format, other.item.format
        is_one_format = ours is theirs or (ours.is_pickle and theirs.is_pickle)
        found |= dict.fromkeys(_leaf_differences(one, other, strict or is_one_format))
        if one.texts == other.texts:
            found |= dict.fromkeys(_key_differences(one.keys, other.keys, strict or is_one_format, strict))
        elif not (one.item.has_flat_names or other.item.has_flat_names):
            found[FormChange("keys", one.path, _in_a_and_b(f"the keys {list(one.texts)}", list(other.texts)))] = None
    return list(found)


def differences_in_torch(pairs: Sequence[tuple[Leaf, Leaf]]) -> Iterator[FormChange]:
    """Compare all else that torch.save keeps, where the first of a pair was read with its traits."""
    first_users: tuple[dict[str, str], dict[str, str]] = ({}, {})
    for one, other in pairs:
        ours, theirs = (_traits(leaf, users) for leaf, users in zip((one, other), first_users, strict=True))
        for name in ours if "strides" in ours else ():
            if ours[name] != theirs.get(name):
                yield FormChange("types", one.path, _in_a_and_b(f"{name} {ours[name]}", theirs.get(name)))
    containers = {
        (a.container, b.container): None for one, other in pairs for a, b in zip(one.keys, other.keys, strict=False)
    }
    if any(a.versions != b.versions for a, b in containers):
        yield FormChange("versions", "", "a state dict has another _metadata")


def differing_metadata(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[str]:
    for name in {**ours, **theirs}:
        if name in ours and name in theirs:
            if (keys := _differing_keys(ours[name], theirs[name])) is not None:
                yield f"{name}: another value{keys and f' of {keys}'}"
        else:
            yield f"only in {'A' if name in ours else 'B'}: {name}"


def differing_files(ours: Mapping[str, Path], theirs: Mapping[str, Path]) -> Iterator[str]:
    """Compare JSON by what it says, and any other file by its bytes."""
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            yield f"only in {'A' if name in ours else 'B'}: {name}"
        elif not _is_alike(ours[name], theirs[name]):
            try:
                one, other = (_read_json_with_sets(side[name]) for side in (ours, theirs))
            except DamageError:
                yield f"{name} differs"
            else:
                if (keys := _differing_keys(one, other)) is not None:
                    yield f"{name} differs{keys and f' at {keys}'}"


def is_true_checksum_list(file: Path) -> bool:
    """Return whether it is a true list of checksums, which adds nothing, and differs after each new save."""
    if file.name != files.CHECKSUMS or not file.is_file():
        return False
    listed = files.listed_checksums(file)
    return all(map(Path.is_file, listed)) and not any(files.checksum_mismatches(listed))


def _in_a_and_b(ours: object, theirs: object) -> str:
    return f"{ours} in A, {theirs} in B"


def _leaf_differences(one: Leaf, other: Leaf, counts_containers: bool) -> Iterator[FormChange]:
    if one.generator != other.generator:
        ours, theirs = (f"a random key ({leaf.generator})" if leaf.generator else "an array" for leaf in (one, other))
        yield FormChange("types", one.path, _in_a_and_b(ours, theirs))
    if one.special_traits != other.special_traits:
        yield FormChange("types", one.path, "the tensors differ in their class or their attributes")
    are_tensors = {leaf.record["type"].startswith("torch") for leaf in (one, other) if leaf.is_array}
    keeps_types = one.item.format.is_pickle or one.item.format.has_entries
    if one.item.format is other.item.format and keeps_types and len(are_tensors) > 1:
        yield FormChange("types", one.path, _in_a_and_b(one.record["type"], other.record["type"]))
    types = [leaf.record["type"] for leaf in (one, other) if leaf.record["kind"] == "container"]
    if counts_containers and len({"dict" if name in LIKE_A_DICT else name for name in types}) > 1:
        yield FormChange("containers", one.path, _in_a_and_b(*types))
    versions = [module_versions(leaf.keys) for leaf in (one, other)]
    if list(versions[0].values()) != list(versions[1].values()):
        for module in versions[0] | versions[1]:
            ours, theirs = (each.get(module, "none") for each in versions)
            yield from [FormChange("versions", module, _in_a_and_b(f"_metadata {ours}", theirs))] * (ours != theirs)


def _key_differences(
    ours: Sequence[Key], theirs: Sequence[Key], counts_containers: bool, strict: bool
) -> Iterator[FormChange]:
    for depth, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        a, b, kinds = one.container, other.container, {one.kind, other.kind}
        if len(kinds) > 1 and kinds.isdisjoint((AS_TEXT, AS_NAME, *POSITIONS)):
            yield FormChange("keys", path_of(ours[:depth]), _in_a_and_b(f"{one.kind} keys", f"{other.kind} keys"))
        if a.type and b.type:
            is_other = a.type != b.type and (strict or not (a.type in LIKE_A_DICT and b.type in LIKE_A_DICT))
        else:
            is_other = (one.kind in POSITIONS) != (other.kind in POSITIONS)
        if is_other and counts_containers:
            yield FormChange("containers", path_of(ours[:depth]), _in_a_and_b(a.name, b.name))
        elif a.attributes != b.attributes:
            yield FormChange("containers", path_of(ours[:depth]), "the containers have other attributes")


def _traits(leaf: Leaf, first_users: dict[str, str]) -> dict[str, str]:
    """Return all that torch.save keeps of a tensor. A storage is named after the first leaf that uses it."""
    if leaf.record["kind"] != "array":
        return {}
    traits = {**leaf.record.get("traits", {}), "type": leaf.record["type"]}
    storage = first_users.setdefault(traits["storage"], leaf.path) if traits.get("storage") else leaf.path
    return {**traits, "storage": f"that of {storage}", "requires_grad": str(leaf.record.get("trainable"))}


def _is_alike(one: Path, other: Path) -> bool:
    """Return whether two files have the same bytes, or two folders the same files. A pipe is like nothing."""
    if one.is_file() and other.is_file():
        return filecmp.cmp(one, other, shallow=False)
    if one.is_symlink() and other.is_symlink():
        return one.readlink() == other.readlink() and (not one.is_dir() or one.resolve().parent == one.parent.resolve())
    if not (one.is_dir() and other.is_dir()):
        return False
    ours, theirs = ([file.relative_to(folder) for file in files_in(folder)] for folder in (one, other))
    return ours == theirs and all(_is_alike(one / name, other / name) for name in ours)


def _read_json_with_sets(file: Path) -> Any:
    if file.suffix != ".json" or not file.is_file():
        raise DamageError(f"{file} is not JSON")
    found = read_json(file)
    for name in SET_FIELDS.get(file.name, ()):
        if isinstance(found, dict) and isinstance(found.get(name), list):
            found[name] = sorted(set(map(canonical_json, found[name])))
    return found


def _differing_keys(one: Any, other: Any) -> str | None:
    """Return None if the two are equal, and else the keys at which they differ, if they have keys."""
    if canonical_json(one) == canonical_json(other):
        return None
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return ""
    both = one.keys() & other.keys()
    return ", ".join(
        key for key in one | other if key not in both or canonical_json(one[key]) != canonical_json(other[key])
    )
