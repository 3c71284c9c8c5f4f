"""Apply `--rename` to the paths of leaves, and keep all of their keys and containers that it does not touch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from compat.checkpoints.contents import PLAIN_DICT, POSITIONS, Key, Leaf, by_path
from compat.model.errors import UsageError

Rename = tuple[re.Pattern[str], str]


def renamed(leaves: Iterable[Leaf], renames: Sequence[Rename]) -> list[Leaf]:
    found: dict[str, tuple[str, Leaf]] = {}
    for path, leaf in by_path(leaves).items():
        texts = _renamed_texts(leaf.texts, renames)
        new = leaf if "/".join(texts) == path else replace(leaf, keys=_keys(texts, leaf.keys))
        if (other := found.setdefault(new.path, (path, new))[0]) != path:
            raise UsageError(f"--rename gives {other} and {path} the same path, {new.path}")
    return [leaf for _, leaf in found.values()]


def idle_renames(leaves: Iterable[Leaf], renames: Sequence[Rename]) -> Iterator[str]:
    """Yield a remark on each rename that changes nothing, which is most often a slip."""
    paths = [leaf.path for leaf in leaves]
    for pattern, text in renames:
        if not any(map(pattern.search, paths)):
            yield f"--rename {pattern.pattern}={text} matches no path"
        paths = [pattern.sub(text, path) for path in paths]


def _renamed_texts(texts: Sequence[str], renames: Sequence[Rename]) -> list[str]:
    """A / that lay within a key, as in Haiku's `mlp/~/linear`, stays within one."""
    path = "/".join(texts)
    is_within = [flag for text in texts for flag in (*[True] * text.count("/"), False)][:-1]  # for each /
    for pattern, text in renames:
        flags: list[bool] = []
        done = 0
        for match in pattern.finditer(path):
            start, end = (path.count("/", 0, place) for place in match.span())
            flags += is_within[done:start] + _slashes_of(match.expand(text), match[0], is_within[start:end])
            done = end
        path, is_within = pattern.sub(text, path), flags + is_within[done:]
    first, *parts = path.split("/")
    found = [first]
    for part, joins in zip(parts, is_within, strict=True):
        found[-1:] = [f"{found[-1]}/{part}"] if joins else [found[-1], part]
    return found


def _slashes_of(new: str, old: str, is_within: list[bool]) -> list[bool]:
    if new.count("/") == len(is_within):
        return is_within
    before, kept, after = new.partition(old) if old else (new, "", "")
    return [False] * before.count("/") + is_within * bool(kept) + [False] * after.count("/")


def _keys(texts: Sequence[str], old: Sequence[Key]) -> tuple[Key, ...]:
    """A key that keeps its text stays as it is. The others take the places of the old keys, from the last one up."""
    left = list(old)
    same = [next((left.pop(n) for n, key in enumerate(left) if key.text == text), None) for text in texts]
    keys = []
    for text, key in reversed(list(zip(texts, same, strict=True))):
        was = left.pop() if left and not key else None
        if was and (len(texts) == len(old) or was.container.type == "OrderedDict"):
            is_number = was.kind in (*POSITIONS, "int") and re.fullmatch("0|[1-9][0-9]*", text)
            key = Key(was.kind if is_number else "str", text, was.container, was.text)
        keys.append(key or Key("str", text, PLAIN_DICT, ""))
    return tuple(reversed(keys))
