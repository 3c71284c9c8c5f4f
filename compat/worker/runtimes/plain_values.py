"""The source of a case calls these functions in every framework."""

from __future__ import annotations

import collections
import hashlib
import math
from typing import Any

import numpy as np


def from_hex(dtype: Any, shape: tuple[int, ...], digits: str) -> Any:
    return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape).copy()


def random_integers(shape: tuple[int, ...], seed: int, inverted: bool) -> Any:
    """Return random values that are the same in every version of NumPy."""
    values = np.frombuffer(hashlib.shake_128(str(seed).encode()).digest(4 * math.prod(shape)), "int32").reshape(shape)
    return ~values if inverted else values.copy()


def strided(values: Any) -> Any:
    """Return the same values as a view of every second element of a larger array."""
    return np.stack([np.zeros_like(values), values], axis=-1)[..., 1]


def named_tuple(**fields: Any) -> Any:
    return collections.namedtuple("NamedTuple", fields)(**fields)
