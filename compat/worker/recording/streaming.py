"""Record a state that comes one leaf at a time, so that neither memory nor disk has to hold all of it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from ..records import ContainerRecord, Record
from .jax_leaves import is_jax_array
from .observer import Observer
from .store import Store
from .torch_leaves import is_tensor


def record_leaves(leaves: Iterable[tuple[tuple[Any, ...], Any]]) -> Record:
    """The containers on the way to a leaf count as dicts. No leaf is held once it is recorded, so ties are not seen."""
    root = _container()
    containers: dict[tuple[tuple[str, str], ...], ContainerRecord] = {(): root}
    for keys, leaf in leaves:
        observer = Observer(Store(None))
        # As a static field is, so that an object which cannot be compared is named and not refused.
        record = observer.observe(_whole(leaf), static=True)
        if record["kind"] == "array":
            record.pop("memory", None)
        if not keys:
            return record
        path = tuple(map(observer.key, keys))
        for depth in range(1, len(path)):
            if path[:depth] not in containers:
                containers[path[:depth]] = inner = _container()
                containers[path[: depth - 1]]["items"].append((*path[depth - 1], inner))
        containers[path[:-1]]["items"].append((*path[-1], record))
    return root


def _container() -> ContainerRecord:
    return ContainerRecord(kind="container", type="dict", items=[], ordered=False, keeps_order=False)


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
    if isinstance(leaf, (bool, int, float)) and not np.asarray(leaf).dtype.hasobject:
        return np.asarray(leaf)
    return leaf
