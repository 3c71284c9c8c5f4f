"""The values of a leaf. They follow from its seed alone, whatever the version of NumPy."""

import functools
import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compat.model.case import Node
from compat.model.dtypes import dtype_named, ml_dtypes

Array = NDArray[Any]
KEY_WORDS = {"threefry2x32": 2, "rbg": 4}


def leaf_values(leaf: Node, wrong: bool = False) -> Array:
    """With `wrong`, every element differs from the right one, so a load that does nothing cannot pass."""
    dtype, shape = dtype_named("uint32" if leaf.kind == "typed-key" else leaf.dtype), leaf.shape
    if leaf.kind == "typed-key":
        shape = (*shape, KEY_WORDS[leaf.dtype])
    size = math.prod(shape)
    if leaf.fill == "count":
        top = 7 if dtype.itemsize == 1 else 100
        counts = np.zeros(size) if wrong else (10 * leaf.seed + np.arange(size)) % top + 1
        return counts.astype(dtype).reshape(shape)
    stream = hashlib.shake_128(str(leaf.seed).encode()).digest(size * dtype.itemsize)
    raw = np.frombuffer(stream, np.uint8).reshape(size, dtype.itemsize).copy()
    # Every third element at most, so that the others still tell the shards apart.
    edges = np.roll(_edge_values(dtype), -leaf.seed, axis=0)[: size // 3]
    raw[1 : 3 * len(edges) : 3] = edges
    mask = {"bool": 0x01, "int4": 0x0F, "uint4": 0x0F}.get(dtype.name, 0xFF)
    return ((~raw if wrong else raw) & mask).view(dtype).reshape(shape)


@functools.cache
def _edge_values(dtype: np.dtype[Any]) -> Array:
    """As rows of bytes: the ends of an integer's range; -0.0, infinities, a subnormal and NaNs with payloads."""
    if dtype.name == "bool":
        return np.zeros((0, 1), np.uint8)
    if "int" in dtype.name:
        limits = ml_dtypes().iinfo(dtype)
        return np.array([limits.min, limits.max], dtype).view(np.uint8).reshape(2, -1)
    real = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    bits = np.array([-0.0, np.inf, -np.inf, np.nan, 0.0, np.inf]).astype(real).view(f"u{real.itemsize}")
    bits[3:] |= 1
    return np.repeat(bits, dtype.itemsize // real.itemsize).view(np.uint8).reshape(6, -1)
