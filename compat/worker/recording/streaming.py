"""Record someone's checkpoint one leaf at a time, so that neither memory nor disk has to hold all of it."""

from __future__ import annotations

import copy
import hashlib
import io
import itertools
import json
import math
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..records import BRANCH, PYTHON_NUMBER, ContainerForm, ContainerRecord, Record
from .arrays import ShardStore, is_jax_array, is_tensor
from .observer import Observer

# It takes the texts of a leaf's keys, the leaf and its record.
LeafCallback = Callable[[tuple[str, ...], Any, Record], None]
BLOCK = 1 << 20


def record_leaves(
    leaves: Iterable[tuple[tuple[Any, ...], Any]],
    spill: Path | None = None,
    census: bool = False,
    also: LeafCallback | None = None,
    storages: Storages | None = None,
) -> Record:
    """Record each leaf and let go of it. With `storages`, each tensor's record has all its traits."""
    root = _container()
    containers: dict[tuple[tuple[str, str], ...], ContainerRecord] = {(): root}
    for keys, leaf in leaves:
        observer, whole = Observer(ShardStore(spill)), _normalise(leaf)
        # It is recorded as a static field is, so that an object which cannot be compared is named and not refused.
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


def _normalise(leaf: Any) -> Any:
    """Return the leaf in a form that depends on neither the topology nor the recipe, since only its hash is kept."""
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


class Storages:
    """This tells the storages of a torch.save file apart, however often it is loaded, and knows the device of each."""

    def __init__(self) -> None:
        self._by_address: dict[int, tuple[str, str]] = {}

    def map_location(self, file: Path) -> Callable[[Any, str], Any]:
        """Return a `map_location` that numbers the storages. torch meets them in the same order each time."""
        self._by_address, numbers = {}, itertools.count()

        def leave_on_cpu(storage: Any, device: str) -> Any:
            self._by_address[storage.data_ptr()] = f"{next(numbers)} of {file}", device
            return storage

        return leave_on_cpu

    def name_and_device(self, storage: Any) -> tuple[str, str]:
        """Return a storage's name and device. The name is empty if nothing can share it."""
        return self._by_address.get(storage.data_ptr(), ("", "cpu")) if storage.nbytes() else ("", "cpu")


def traits_of(tensor: Any, storages: Storages | None) -> dict[str, str]:
    """Return a tensor's class and attributes and, with `storages`, how it lies in memory."""
    traits = {"attributes": _digest(vars(tensor))} if vars(tensor) else {}
    if type(tensor).__name__ not in ("Tensor", "Parameter"):
        traits["class"] = type(tensor).__name__
    if storages and str(tensor.layout) == "torch.strided" and not tensor.is_meta:
        traits["storage"], traits["device"] = storages.name_and_device(tensor.untyped_storage())
        traits["strides"] = f"{list(tensor.stride())} from {tensor.storage_offset()}"
    return traits


def form_of(container: Any, for_writer: bool) -> ContainerForm:
    """Describe a container apart from its children. With `for_writer`, add what it takes to rebuild it."""
    attributes, versions = {}, {}
    if isinstance(container, (dict, list, tuple)):
        attributes = dict(getattr(container, "__dict__", {}))
    if isinstance(container, defaultdict):
        attributes["default_factory"] = container.default_factory
    if isinstance(metadata := attributes.get("_metadata"), Mapping) and all(type(key) is str for key in metadata):
        versions = {module: json.dumps(entry, sort_keys=True, default=repr) for module, entry in metadata.items()}
        del attributes["_metadata"]
    name, is_tuple = type(container).__name__, isinstance(container, tuple)
    digest = _digest(attributes) if attributes else ""
    form = ContainerForm(type=name, is_tuple=is_tuple, attributes=digest, versions=versions, shell="", keys={})
    if for_writer and type(container) not in (dict, list, tuple):
        form["shell"] = pickle.dumps(_empty_copy(container), 4).hex()
    if for_writer and isinstance(container, Mapping):
        others = [key for key in container if type(key) is not int and not (type(key) is str and key.isascii())]
        form["keys"] = {" ".join(Observer(ShardStore(None)).key(key)): pickle.dumps(key, 4).hex() for key in others}
    return form


def _empty_copy(container: Any) -> Any:
    """Return a copy with no children, or the class of a container that cannot be changed."""
    if not isinstance(container, (dict, list)):
        return type(container)
    shell = copy.copy(container)
    shell.clear()
    return shell


def _digest(attributes: dict[str, Any]) -> str:
    record = Observer(ShardStore(None)).observe(dict(sorted(attributes.items())), static=True)
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def remark_on(array: Any) -> str:
    """Count the NaNs and infinities of an array, or say that it holds nothing but zeros."""
    import numpy as np

    nans = infinities = 0
    is_zero = size = math.prod(array.shape)
    for block in _blocks(array):
        is_zero = is_zero and not block.any()
        if block.dtype.kind in "fc" and not np.isfinite(block).all():
            nans, infinities = nans + int(np.isnan(block).sum()), infinities + int(np.isinf(block).sum())
    counts = [f"{count:,} {name}" for count, name in ((nans, "NaN"), (infinities, "inf")) if count]
    if counts:
        return f"{' and '.join(counts)} of {size:,}"
    return "all zero" if is_zero and size > 1 else ""  # a single zero is a counter


def _blocks(array: Any) -> Iterator[Any]:
    """Yield blocks whose dtype NumPy itself can test. An array that has none gives a block with nothing to remark."""
    import numpy as np

    name = str(array.dtype)
    is_numeric = any(kind in name for kind in ("float", "int", "complex", "bool")) and "_x2" not in name
    if is_tensor(array):
        is_packed = name[-4:-1] == "int" and name[-1] < "8"
        is_numeric = is_numeric and not is_packed and str(array.layout) == "torch.strided" and not array.is_meta
    if not is_numeric:
        yield np.ones(1)
        return
    flat = array.reshape(-1)
    for start in range(0, len(flat), BLOCK):
        block = flat[start : start + BLOCK]
        if is_tensor(block):
            block = block.detach().resolve_conj().resolve_neg()
            is_narrow = block.element_size() < 4 and block.is_floating_point()
            yield (block.cdouble() if block.is_complex() else block.float() if is_narrow else block).numpy()
        else:
            yield block if block.dtype.type.__module__ == "numpy" else block.astype("float32")
