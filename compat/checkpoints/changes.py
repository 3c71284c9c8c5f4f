"""How two states can differ although each path holds the same values: in keys, containers, types and versions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from compat.checkpoints.contents import AS_NAME, AS_TEXT, POSITIONS, Container, Key, Leaf, path_of
from compat.checkpoints.module_versions import modules_above
from compat.worker.records import PYTHON_NUMBER, Record

# What `--allow` takes.
ChangeKind = Literal["keys", "containers", "types", "versions", "metadata"]
# Loading code takes any of these for any other.
LIKE_A_DICT = ("", "dict", "OrderedDict", "FrozenDict")
PICKLES = {"torch-file", "pickle"}


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    path: str
    text: str

    def __str__(self) -> str:
        return f"{self.path or 'the state'}: {self.text}"


def differences_of_form(pairs: Sequence[tuple[Leaf, Leaf]], strict: bool = False) -> list[Change]:
    """Compare leaves with the same path in what both formats store. `strict` also holds lists to lists across them."""
    found: dict[Change, None] = {}
    for one, other in pairs:
        kinds = {one.item.kind, other.item.kind}
        is_one_format = len(kinds) == 1 or kinds == PICKLES
        found |= dict.fromkeys(_of_leaf(one, other, strict or is_one_format))
        if one.texts == other.texts:
            found |= dict.fromkeys(_of_keys(one.keys, other.keys, strict or is_one_format, strict))
        elif not (one.has_flat_name or other.has_flat_name):
            found[Change("keys", one.path, _both(f"the keys {list(one.texts)}", list(other.texts)))] = None
    return list(found)


def differences_in_torch(pairs: Sequence[tuple[Leaf, Leaf]]) -> Iterator[Change]:
    """Compare all else that torch.save keeps, where the first of a pair was read with its traits."""
    first_users: tuple[dict[str, str], dict[str, str]] = ({}, {})
    for one, other in pairs:
        ours, theirs = (_traits(leaf, users) for leaf, users in zip((one, other), first_users, strict=True))
        for name in ours if "strides" in ours else ():
            if ours[name] != theirs.get(name):
                yield Change("types", one.path, _both(f"{name} {ours[name]}", theirs.get(name)))
    containers = {
        (a.container, b.container): None for one, other in pairs for a, b in zip(one.keys, other.keys, strict=False)
    }
    if any(a.versions != b.versions for a, b in containers):
        yield Change("versions", "", "a state dict has another _metadata")


def module_versions(keys: Sequence[Key]) -> dict[str, str]:
    """Return the entries of `_metadata` that bear on the leaf with these keys, by the path of their module."""
    return {
        "/".join(filter(None, [path_of(keys[:depth]), module])): key.container.versions_that_matter[module]
        for depth, key in enumerate(keys)
        if key.container.versions_that_matter
        for module in modules_above(key.text)
        if module in key.container.versions_that_matter
    }


def special_traits(record: Record) -> dict[str, str]:
    """Return the class and the attributes of a tensor that is more than its values."""
    traits = record.get("traits", {}) if record["kind"] == "array" else {}
    return {name: traits[name] for name in ("class", "attributes") if name in traits}


def name_of(container: Container) -> str:
    return container.type or container.base


def _both(ours: object, theirs: object) -> str:
    return f"{ours} in A, {theirs} in B"


def _of_leaf(one: Leaf, other: Leaf, counts_containers: bool) -> Iterator[Change]:
    if one.generator != other.generator:
        ours, theirs = (f"a random key ({leaf.generator})" if leaf.generator else "an array" for leaf in (one, other))
        yield Change("types", one.path, _both(ours, theirs))
    if special_traits(one.record) != special_traits(other.record):
        yield Change("types", one.path, "the tensors differ in their class or their attributes")
    are_tensors = {leaf.record["type"].startswith("torch") for leaf in (one, other) if is_array(leaf)}
    if one.item.kind == other.item.kind and one.item.kind in (*PICKLES, "dcp") and len(are_tensors) > 1:
        yield Change("types", one.path, _both(one.record["type"], other.record["type"]))
    types = [leaf.record["type"] for leaf in (one, other) if leaf.record["kind"] == "container"]
    if counts_containers and len({"dict" if name in LIKE_A_DICT else name for name in types}) > 1:
        yield Change("containers", one.path, _both(*types))
    versions = [module_versions(leaf.keys) for leaf in (one, other)]
    if list(versions[0].values()) != list(versions[1].values()):
        for module in versions[0] | versions[1]:
            ours, theirs = (each.get(module, "none") for each in versions)
            yield from [Change("versions", module, _both(f"_metadata {ours}", theirs))] * (ours != theirs)


def _of_keys(ours: Sequence[Key], theirs: Sequence[Key], counts_containers: bool, strict: bool) -> Iterator[Change]:
    for depth, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        a, b, kinds = one.container, other.container, {one.kind, other.kind}
        if len(kinds) > 1 and kinds.isdisjoint((AS_TEXT, AS_NAME, *POSITIONS)):
            yield Change("keys", path_of(ours[:depth]), _both(f"{one.kind} keys", f"{other.kind} keys"))
        if a.type and b.type:
            is_other = a.type != b.type and (strict or not (a.type in LIKE_A_DICT and b.type in LIKE_A_DICT))
        else:
            is_other = (one.kind in POSITIONS) != (other.kind in POSITIONS)
        if is_other and counts_containers:
            yield Change("containers", path_of(ours[:depth]), _both(name_of(a), name_of(b)))
        elif a.attributes != b.attributes:
            yield Change("containers", path_of(ours[:depth]), "the containers have other attributes")


def _traits(leaf: Leaf, first_users: dict[str, str]) -> dict[str, str]:
    """A storage is named after the first leaf that uses it."""
    if leaf.record["kind"] != "array":
        return {}
    traits = {**leaf.record.get("traits", {}), "type": leaf.record["type"]}
    storage = first_users.setdefault(traits["storage"], leaf.path) if traits.get("storage") else leaf.path
    return {**traits, "storage": f"that of {storage}", "requires_grad": str(leaf.record.get("trainable"))}


def is_number(leaf: Leaf) -> bool:
    return leaf.record["type"] == PYTHON_NUMBER


def is_array(leaf: Leaf) -> bool:
    return leaf.record["kind"] == "array" and not is_number(leaf)
