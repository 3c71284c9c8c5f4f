"""Record a state that comes one leaf at a time, so that neither memory nor disk has to hold all of it."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..records import BRANCH, PYTHON_NUMBER, ContainerRecord, Record
from .census import remark_on
from .forms import Storages, form_of, traits_of
from .jax_leaves import is_jax_array
from .observer import Observer
from .store import Store
from .torch_leaves import is_tensor

# Takes the texts of a leaf's keys, the leaf and its record.
Also = Callable[[tuple[str, ...], Any, Record], None]


def record_leaves(
    leaves: Iterable[tuple[tuple[Any, ...], Any]],
    spill: Path | None = None,
    census: bool = False,
    also: Also | None = None,
    storages: Storages | None = None,
) -> Record:
    """Record each leaf and let go of it. With `storages`, each tensor's record has all its traits."""
    root = _container()
    containers: dict[tuple[tuple[str, str], ...], ContainerRecord] = {(): root}
    for keys, leaf in leaves:
        observer, whole = Observer(Store(spill)), _whole(leaf)
        # As a static field is, so that an object which cannot be compared is named and not refused.
        record = observer.observe(whole.getvalue() if type(whole) is io.BytesIO else whole, static=True)
        path = tuple(map(observer.key, keys))
        if record["kind"] == "array":
            record.pop("memory", None)
            if type(leaf) in (bool, int, float):
                record["type"] = PYTHON_NUMBER
            if census and (remark := remark_on(whole)):
                record["remark"] = remark
            if is_tensor(whole) and (traits := traits_of(whole, storages)):
                record["traits"] = traits
        if also:
            also(tuple(text for _, text in path), whole, record)
        if not keys:
            return record
        holders = getattr(keys, "containers", ())
        for depth, holder in enumerate((*[None] * (len(keys) - len(holders)), *holders)):
            if path[:depth] not in containers:
                containers[path[:depth]] = inner = _container()
                containers[path[: depth - 1]]["items"].append((*path[depth - 1], inner))
            if holder is not None and "form" not in containers[path[:depth]]:
                containers[path[:depth]]["form"] = form_of(holder, for_writer=also is not None)
        containers[path[:-1]]["items"].append((*path[-1], record))
    return root


def _container() -> ContainerRecord:
    return ContainerRecord(kind="container", type=BRANCH, items=[], ordered=False, keeps_order=False)


def _whole(leaf: Any) -> Any:
    """In a form that depends on neither the topology nor the recipe, since only a hash of its bytes is kept."""
    import numpy as np

    if is_tensor(leaf):
        return leaf.full_tensor() if hasattr(leaf, "full_tensor") else leaf
    if is_jax_array(leaf):
        if str(leaf.dtype).startswith("key<"):
            leaf = sys.modules["jax"].random.key_data(leaf)
        if not leaf.is_fully_addressable:
            from jax.experimental import multihost_utils

            leaf = multihost_utils.process_allgather(leaf, tiled=True).reshape(leaf.shape)
        return np.asarray(leaf)
    if type(leaf) in (bool, int, float) and not np.asarray(leaf).dtype.hasobject:
        return np.asarray(leaf)
    return leaf
