"""The leaves of a checkpoint in any format, each with the keys and the containers that lead to it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from compat.checkpoints.identified import Identified
from compat.checkpoints.module_versions import versions_that_matter
from compat.checkpoints.orbax_details import random_keys_in
from compat.model.errors import UsageError
from compat.worker.records import BRANCH, PYTHON_NUMBER, ContainerRecord, Record

POSITIONS = {"InList": "list", "InTuple": "tuple"}
# The kind of a dict's key that its format stored as text, whatever it was.
AS_TEXT = "text"
# The same, where it may also have been a position in a list.
AS_NAME = "name"
# The note in the header of a safetensors file in which `convert` says how the names were nested.
NESTING_NOTE = "ckpt-compat"
# These give back each key and each container as it was saved.
EXACT_FORMATS = ("torch-file", "pickle", "json")


@dataclass(frozen=True, eq=False)
class Container:
    """A dict, a list or a tuple of the checkpoint. The fields from `attributes` on are those of a ContainerForm."""

    base: Literal["dict", "list", "tuple", "named tuple"] = "dict"
    type: str = ""  # its class, if the format stores that
    size: int = 0
    source_path: str = ""  # before any rename
    is_one_entry: bool = False  # DCP stored it whole
    attributes: str = ""
    shell: str = ""
    keys: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    versions_that_matter: Mapping[str, str] = field(default_factory=dict)
    old_module_names: Mapping[str, str] = field(default_factory=dict)  # after a rename, for each of `versions`


PLAIN_DICT, PLAIN_LIST = Container(), Container("list")


@dataclass(frozen=True)
class Key:
    kind: str  # the name of its type, a key of POSITIONS, AS_TEXT or AS_NAME
    text: str
    container: Container = PLAIN_DICT  # that holds it
    renamed_from: str | None = None


@dataclass(frozen=True, eq=False)
class Leaf:
    item: Identified
    stored: tuple[str, ...] | None  # its keys as its reader gives them; None for an empty dict that DCP left out
    keys: tuple[Key, ...]
    record: Record
    source_path: str = ""  # before any rename
    generator: str = ""  # of a typed random key of JAX, whose record is that of its data

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(key.text for key in self.keys)

    @property
    def path(self) -> str:
        return path_of(self.keys)

    @property
    def has_flat_name(self) -> bool:
        """Whether its format has only names, so that a / in one may or may not stand for nesting."""
        return self.item.kind in ("safetensors", "numpy", "hdf5") and NESTING_NOTE not in self.item.settings


@dataclass(eq=False)
class Branch:
    """A container with its children, which are found by the text of their keys."""

    container: Container
    children: dict[str, tuple[Key, "Branch | Leaf"]] = field(default_factory=dict)

    def child(self, text: str) -> "Branch | Leaf | None":
        return self.children[text][1] if text in self.children else None

    @property
    def keys(self) -> list[Key]:
        return [key for key, _ in self.children.values()]


def path_of(keys: Iterable[Key]) -> str:
    return "/".join(key.text for key in keys)


def prefix_of(item: Identified) -> tuple[Key, ...]:
    """Return the keys that the paths of an item start with, when the checkpoint has several."""
    return tuple(Key("str", text) for text in item.name.split("/")) if item.name else ()


def leaves_in(item: Identified, state: Record) -> Iterator[Leaf]:
    prefix = prefix_of(item)
    generators = random_keys_in(item.path) if item.kind == "orbax" else {}
    nesting, numbers = _noted_nesting(item) if item.kind == "safetensors" else (item.nesting, set())
    for keys, record in _flat(item, state, ()):
        stored = tuple(key.text for key in keys)
        if item.kind == "dcp" or (item.kind == "safetensors" and stored[0] in nesting):
            entry = 0 if stored[0] in nesting else 1  # after the rank
            keys = (*keys[:entry], *map(_stored_key, nesting[stored[entry]]), *keys[entry + 1 :])
        if stored[:1] and stored[0] in numbers and record["kind"] == "array" and not record["shape"]:
            record = {**record, "type": PYTHON_NUMBER}
        keys = (*prefix, *keys)
        yield Leaf(item, stored, keys, record, path_of(keys), generators.get(".".join(stored), ""))


def nesting_note(leaves: Iterable[Leaf]) -> dict[str, str]:
    """Return the header note from which `leaves_in` can nest the names again, if there is anything to note."""
    nesting, numbers = {}, []
    for leaf in leaves:
        numbers += [leaf.path] * (leaf.record["type"] == PYTHON_NUMBER)
        if leaf.keys[1:] or leaf.keys[0].kind in POSITIONS:
            nesting[leaf.path] = [int(key.text) if key.kind in POSITIONS else key.text for key in leaf.keys]
    return {NESTING_NOTE: json.dumps({"keys": nesting, "numbers": numbers})} if nesting or numbers else {}


def by_path(leaves: Iterable[Leaf]) -> dict[str, Leaf]:
    found: dict[str, Leaf] = {}
    for leaf in leaves:
        if found.setdefault(leaf.path, leaf) is not leaf:
            raise UsageError(f"{leaf.item.path} holds two leaves whose paths are both {leaf.path} as text")
    return found


def tree_of(leaves: Iterable[Leaf]) -> Branch | Leaf:
    """Put the leaves together. A branch is the container of its first key."""
    top = Branch(PLAIN_DICT)
    for leaf in leaves:
        branch, keys = top, (Key("str", ""), *leaf.keys)
        for depth, key in enumerate(keys):
            made = Branch(keys[depth + 1].container) if keys[depth + 1 :] else leaf
            _, found = branch.children.setdefault(key.text, (key, made))
            if isinstance(found, Branch) and isinstance(made, Branch):
                branch = found
            elif found is not made:
                both = path_of(leaf.keys[:depth])
                raise UsageError(f"{both} would be both a leaf and the parent of others; change one with --rename")
    return top.child("") or top


def branches_of(node: Branch | Leaf, keys: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], Branch]]:
    """Yield each branch before its children, so that the caller may change those."""
    if isinstance(node, Branch):
        yield keys, node
        for key, child in list(node.children.values()):
            yield from branches_of(child, (*keys, key))


def leaves_under(node: Branch | Leaf, keys: tuple[Key, ...] = ()) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield replace(node, keys=keys)
        return
    for key, child in node.children.values():
        yield from leaves_under(child, (*keys, replace(key, container=node.container)))


def _flat(item: Identified, node: Record, keys: tuple[Key, ...]) -> Iterator[tuple[tuple[Key, ...], Record]]:
    if node["kind"] != "container" or node["type"] != BRANCH or (keys and not node["items"]):
        yield keys, node
        return
    if len({text for _, text, _ in node["items"]}) < len(node["items"]):
        raise UsageError(f"{item.path} holds two keys that are the same as text, under {path_of(keys) or 'its root'}")
    is_exact = item.kind in EXACT_FORMATS or (item.kind == "dcp" and "form" in node)
    container = _container(node, is_exact)
    if item.kind == "dcp" and is_exact and container.base == "dict" and not (keys and keys[-1].container.type):
        container = replace(container, is_one_entry=True)
    for kind, text, child in node["items"]:
        if not is_exact and kind not in POSITIONS:
            kind = {"orbax": AS_TEXT, "msgpack": AS_NAME, "hdf5": AS_NAME}.get(item.kind, "str")
        yield from _flat(item, child, (*keys, Key(kind, text, container)))


def _container(node: ContainerRecord, is_exact: bool) -> Container:
    base: Any = POSITIONS.get(node["items"][0][0], "dict") if node["items"] else "dict"
    if not is_exact or "form" not in node:
        return Container(base, size=len(node["items"]))
    form, names = node["form"], [text for _, text, _ in node["items"]]
    return Container(
        "named tuple" if form["is_tuple"] and base == "dict" else base,
        form["type"],
        len(names),
        attributes=form["attributes"],
        shell=form["shell"],
        keys=form["keys"],
        versions=form["versions"],
        versions_that_matter=versions_that_matter(form["versions"], names),
    )


def _stored_key(key: str | int) -> Key:
    return Key("InList", str(key), PLAIN_LIST) if isinstance(key, int) else Key(AS_TEXT, str(key))


def _noted_nesting(item: Identified) -> tuple[Mapping[str, Any], set[str]]:
    """Another tool may have renamed the tensors and kept the note, so only what still fits a name is used."""
    try:
        note = json.loads(item.settings.get(NESTING_NOTE, '{"keys": {}, "numbers": []}'))
        fitting = {name: keys for name, keys in note["keys"].items() if "/".join(map(str, keys)) == name}
        return fitting, set(note["numbers"])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{item.path} has a damaged note {NESTING_NOTE} in its header") from error


def matches(patterns: Iterable[re.Pattern[str]], name: str) -> bool:
    return any(pattern.search(name) for pattern in patterns)
