"""The leaves of a checkpoint under their key paths as text, whatever the format, and the renaming of those."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from compat.model.errors import UsageError
from compat.subjects.checkpoints.identified import Identified
from compat.worker.records import BRANCH, Record

Key = tuple[str, str]  # its type and its text
Rename = tuple[re.Pattern[str], str]


@dataclass(frozen=True, eq=False)
class Leaf:
    item: Identified
    stored: tuple[str, ...]  # its keys as its reader gives them
    keys: tuple[Key, ...]
    record: Record

    @property
    def path(self) -> str:
        return "/".join(text for _, text in self.keys)


def leaves_in(item: Identified, state: Record) -> Iterator[Leaf]:
    prefix = _split(item.name) if item.name else ()
    for keys, record in _flat(state, ()):
        own = keys
        if item.kind == "safetensors":
            own = _split(keys[0][1])
        elif item.nesting:
            flat = 0 if keys[0][1] in item.nesting else 1  # after the rank
            nested = (("InList" if isinstance(key, int) else "str", str(key)) for key in item.nesting[keys[flat][1]])
            own = (*keys[:flat], *nested, *keys[flat + 1 :])
        yield Leaf(item, tuple(text for _, text in keys), (*prefix, *own), record)


def by_path(leaves: Iterable[Leaf], renames: Sequence[Rename] = ()) -> dict[str, Leaf]:
    found: dict[str, tuple[Leaf, Leaf]] = {}
    for leaf in leaves:
        new = _renamed(leaf, renames)
        if (other := found.setdefault(new.path, (new, leaf))[1]) is leaf:
            continue
        if other.path != leaf.path:
            raise UsageError(f"--rename gives {other.path} and {leaf.path} the same path, {new.path}")
        raise UsageError(f"{leaf.item.path} holds two leaves whose paths are both {leaf.path} as text")
    return {path: new for path, (new, _) in found.items()}


def idle_renames(leaves: Iterable[Leaf], renames: Sequence[Rename]) -> Iterator[str]:
    """A remark on each that changes nothing, which is most often a slip."""
    paths = [leaf.path for leaf in leaves]
    for pattern, text in renames:
        if not any(map(pattern.search, paths)):
            yield f"--rename {pattern.pattern}={text} matches no path"
        paths = [pattern.sub(text, path) for path in paths]


def _flat(node: Record, keys: tuple[Key, ...]) -> Iterator[tuple[tuple[Key, ...], Record]]:
    if node["kind"] == "container" and node["type"] == BRANCH and (node["items"] or not keys):
        for kind, text, child in node["items"]:
            yield from _flat(child, (*keys, (kind, text)))
    else:
        yield keys, node


def _split(path: str) -> tuple[Key, ...]:
    return tuple(("str", text) for text in path.split("/"))


def _renamed(leaf: Leaf, renames: Sequence[Rename]) -> Leaf:
    """A key that keeps its text keeps its type, so that a list stays a list."""
    path = leaf.path
    for pattern, text in renames:
        path = pattern.sub(text, path)
    if path == leaf.path:
        return leaf
    left = list(leaf.keys)
    keys = []
    for key in _split(path):
        same = next((old for old in left if old[1] == key[1]), None)
        keys.append(left.pop(left.index(same)) if same else key)
    return replace(leaf, keys=tuple(keys))
