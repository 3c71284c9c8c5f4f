"""Compare two flat arrays, element by element."""

import math
import warnings
from typing import Any

import numpy as np

from compat.judge.pieces import Array
from compat.model.dtypes import ml_dtypes

Tolerance = tuple[float, float]


def same_elements(expected: Array, got: Array, tolerance: Tolerance | None) -> Array:
    """Bit for bit within one dtype, and as exact numbers between two. A tolerance is for floats of one dtype only."""
    with warnings.catch_warnings(action="ignore"):  # widening a signalling NaN warns
        if expected.dtype == got.dtype and tolerance is not None and is_float(got):
            return np.asarray(np.isclose(_wide(got), _wide(expected), *tolerance, equal_nan=True))
        if expected.dtype == got.dtype:
            return np.asarray((_bits(expected) == _bits(got)).all(axis=1))
        if expected.dtype.kind == got.dtype.kind in "mM":
            return np.asarray((expected == got) | (np.isnat(expected) & np.isnat(got)))
        if is_float(expected) and is_float(got):
            one, other = _wide(expected), _wide(got)
            return np.asarray(_same_floats(one.real, other.real) & _same_floats(one.imag, other.imag))
        pairs = zip(expected.tolist(), got.tolist(), strict=True)
        if is_number(expected) and is_number(got):
            return np.array([same_number(a, b) for a, b in pairs], bool)
        return np.array([a == b for a, b in pairs], bool)


def same_number(a: Any, b: Any) -> bool:
    """Python compares an int with a float exactly, where NumPy would round the int."""
    parts = ((a.real, b.real), (a.imag, b.imag))
    return all(
        (x == y and (x != 0 or math.copysign(1, x) == math.copysign(1, y))) or (x != x and y != y) for x, y in parts
    )


def show_pair(got: Array, expected: Array) -> tuple[str, str]:
    texts = [repr(value.tolist()[0]) for value in (got, expected)]
    if texts[0] == texts[1]:
        texts = [f"{texts[0]} (0x{value.tobytes()[::-1].hex()})" for value in (got, expected)]
    return texts[0], texts[1]


def largest_errors(expected: Array, got: Array) -> tuple[float, float]:
    """Absolute and relative. A NaN is infinitely far from a number, and no distance from another NaN."""
    with warnings.catch_warnings(action="ignore"):
        one, other = _wide(expected), _wide(got)
        absolute = abs(other - one)
        if np.isfinite(largest := absolute.max()):  # the usual case, and far cheaper; `fmax` skips 0 / 0
            return float(largest), float(np.fmax.reduce(absolute / abs(one), initial=0))
        alike = (one == other) | (np.isnan(one) & np.isnan(other))
        absolute = np.where(alike, 0, np.nan_to_num(absolute, nan=np.inf, posinf=np.inf))
        relative = np.where(alike, 0, np.nan_to_num(absolute / abs(one), nan=np.inf, posinf=np.inf))
        return float(absolute.max()), float(relative.max())


def both_special(one: Array, other: Array) -> Array:
    """Where both are NaNs, or both are zeros or subnormals. Arithmetic does not keep those apart."""
    tiny = (np if one.dtype.type.__module__ == "numpy" else ml_dtypes()).finfo(one.dtype).tiny
    with warnings.catch_warnings(action="ignore"):
        return np.asarray((np.isnan(one) & np.isnan(other)) | ((abs(one) < tiny) & (abs(other) < tiny)))


def is_number(values: Array) -> bool:
    return values.dtype.kind in "biufc" or values.dtype.type.__module__ == "ml_dtypes"


def is_float(values: Array) -> bool:
    return is_number(values) and values.dtype.kind not in "biu" and "int" not in values.dtype.name


def _wide(values: Array) -> Array:
    """In a dtype that holds each of its floats exactly."""
    if values.dtype.kind in "fc" and values.dtype.type.__module__ == "numpy":
        return values.astype(np.promote_types(values.dtype, "float64"))
    return values.astype("complex128" if "complex" in values.dtype.name else "float64")


def _same_floats(one: Array, other: Array) -> Array:
    return np.asarray(((one == other) & (np.signbit(one) == np.signbit(other))) | (np.isnan(one) & np.isnan(other)))


def _bits(values: Array) -> Array:
    rows = values.view(np.uint8).reshape(values.size, -1)
    if values.dtype.name in ("int4", "uint4"):  # the upper half of the byte is not part of the value
        return rows & 0x0F
    if values.dtype.name == "float128" and np.finfo(values.dtype).nmant == 63:  # nor is the padding of an x87 number
        return rows[:, :10]
    return rows.view(f"u{math.gcd(rows.shape[1], 8)}")  # whole words compare faster than their bytes
