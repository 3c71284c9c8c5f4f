"""The spooled leaves as a tree, whose arrays are mapped from the disk and take no memory for long."""

from __future__ import annotations

import mmap
import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..spooled import PlannedLeaf, Spooled


class Spools:
    def __init__(self, plan: Sequence[PlannedLeaf], notes: Mapping[str, str]) -> None:
        self.plan, self.notes = plan, notes
        self._maps: dict[str, mmap.mmap] = {}
        for name in {leaf["source"]["file"] for leaf in plan}:
            with Path(name).open("r+b") as file:  # torch wants memory that it could write to
                self._maps[name] = mmap.mmap(file.fileno(), 0)
        self._done = threading.Event()

    def __enter__(self) -> Spools:
        threading.Thread(target=self._let_go, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()

    def _let_go(self) -> None:
        """No library says when it is done with a leaf. A page that it still needs is simply mapped again."""
        while not self._done.wait(0.02):
            for mapping in self._maps.values():
                mapping.madvise(mmap.MADV_DONTNEED)

    def data(self, source: Spooled) -> memoryview:
        return memoryview(self._maps[source["file"]])[source["offset"] : source["offset"] + source["length"]]

    def value(self, source: Spooled) -> Any:
        """An array as NumPy's."""
        if source["form"] == "pickle":
            return pickle.loads(self.data(source))
        import numpy as np

        array = np.frombuffer(self.data(source), source["dtype"]).reshape(source["shape"])
        return array.item() if source["form"] == "number" else array[()] if source["form"] == "numpy scalar" else array

    def tree(self, make: Callable[[Spooled], Any]) -> Any:
        """`make` is called once for leaves that are tied."""
        root: dict[Any, Any] = _Branch()
        made: dict[tuple[str, int, int], Any] = {}
        for number, leaf in enumerate(self.plan):
            source, node = leaf["source"], root
            place = (source["file"], source["offset"], source["length"] or -number)
            if place not in made:
                made[place] = make(source)
            if not leaf["keys"]:
                return made[place]
            for key in leaf["keys"][:-1]:
                node = node.setdefault(tuple(key), _Branch())
            node[tuple(leaf["keys"][-1])] = made[place]
        return _finished(root)


class _Branch(dict):  # type: ignore[type-arg]
    """Not a dict that is a leaf."""


def _finished(node: Any) -> Any:
    if not isinstance(node, _Branch):
        return node
    kinds = {kind for kind, _ in node}
    if kinds in ({"InList"}, {"InTuple"}):
        children = [_finished(node[key]) for key in sorted(node, key=lambda key: int(key[1]))]
        return children if kinds == {"InList"} else tuple(children)
    return {int(text) if kind == "int" else text: _finished(child) for (kind, text), child in node.items()}
