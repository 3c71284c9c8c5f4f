"""Reduce each leaf of someone's checkpoint to its dtype, shape and a hash, so that no array leaves the worker."""

from __future__ import annotations

import ctypes
import hashlib
import resource
import sys
from typing import Any

from .wire import Message


def digest(keys: tuple[Any, ...], leaf: Any) -> Message:
    import numpy as np

    name = "/".join(map(str, keys))
    if hasattr(leaf, "data_ptr"):
        whole = leaf.full_tensor() if hasattr(leaf, "full_tensor") else leaf
        tensor = whole.wait() if hasattr(whole, "wait") else whole
        tensor = tensor.detach().to_dense().resolve_conj().contiguous()
        data = (ctypes.c_char * (tensor.numel() * tensor.element_size())).from_address(tensor.data_ptr())
        return _entry(name, str(tensor.dtype).removeprefix("torch."), tensor.shape, data)
    if str(getattr(leaf, "dtype", "")).startswith("key<"):
        leaf = sys.modules["jax"].random.key_data(leaf)
    if not getattr(leaf, "is_fully_addressable", True):
        from jax.experimental import multihost_utils

        leaf = multihost_utils.process_allgather(leaf, tiled=True).reshape(leaf.shape)
    if isinstance(leaf, (bool, int, float)) or hasattr(leaf, "dtype"):
        array = np.asarray(leaf)
        if not array.dtype.hasobject:
            return _entry(name, array.dtype.name, array.shape, np.ascontiguousarray(array).reshape(-1).view("uint8"))
    # An object's repr can hold its address, so objects are compared by type alone.
    text = repr(sorted(map(repr, leaf))) if isinstance(leaf, (set, frozenset)) else repr(leaf)
    entry = _entry(name, type(leaf).__name__, (), text.encode())
    return {**entry, "hash": ""} if " at 0x" in text and not isinstance(leaf, (str, bytes)) else entry


def describe(keys: tuple[Any, ...], metadata: Any) -> Message:
    shape = getattr(metadata, "shape", None) or ()
    return {"name": "/".join(map(str, keys)), "dtype": str(getattr(metadata, "dtype", "")), "shape": list(shape)}


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _entry(name: str, dtype: str, shape: Any, data: Any) -> Message:
    return {"name": name, "dtype": dtype, "shape": list(shape), "hash": hashlib.sha256(data).hexdigest()[:32]}
