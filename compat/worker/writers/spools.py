"""The spooled leaves as a tree, whose arrays are mapped from the disk and take no memory for long."""

from __future__ import annotations

import mmap
import pickle
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from ..spooled import Plan, Planned, PlannedContainer, Spooled


def _unpickled(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text))


KEYS: dict[str, Callable[[str], Any]] = {"str": str, "int": int, "float": float, "pickle": _unpickled}


class Spools:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._maps: dict[str, mmap.mmap] = {}
        for name in {source["file"] for _, source in planned_leaves(plan["state"])}:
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
        """Return a leaf as it was read, with any array as NumPy's."""
        if source["form"] == "pickle":
            return pickle.loads(self.data(source))
        import numpy as np

        array = np.frombuffer(self.data(source), source["dtype"]).reshape(source["shape"])
        return array.item() if source["form"] == "number" else array[()] if source["form"] == "numpy scalar" else array

    def tree(self, make: Callable[[Spooled], Any], as_one_entry: Callable[[Any], Any] = lambda node: node) -> Any:
        """Build the planned state. `make` gives each leaf."""

        def built(node: Planned) -> Any:
            if "form" in node:
                return make(cast(Spooled, node))
            made = _container(node, {KEYS[kind](text): built(child) for kind, text, child in node["children"]})
            return as_one_entry(made) if node["is_one_entry"] else made

        return built(self.plan["state"])


def planned_leaves(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Spooled]]:
    if "form" in node:
        yield keys, node
    for _, text, child in node.get("children", ()):
        yield from planned_leaves(child, (*keys, text))


def _container(plan: PlannedContainer, children: dict[Any, Any]) -> Any:
    shell = _unpickled(plan["shell"]) if plan["shell"] else {"dict": dict, "list": list, "tuple": tuple}[plan["base"]]
    contents = children if plan["base"] == "dict" else list(children.values())
    if isinstance(shell, type):
        return shell(**children) if hasattr(shell, "_fields") else shell(contents)
    if isinstance(shell, list):
        shell += contents
        return shell
    for key, child in children.items():  # a Counter's update would add
        shell[key] = child
    if plan["modules"]:
        old = shell._metadata
        shell._metadata = type(old)((name, old[old_name]) for name, old_name in plan["modules"].items())
    return shell
