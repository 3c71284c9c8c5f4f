"""Find where two arrays differ, and by how much, shard by shard and without assembling either."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compat.judge.records import (
    BLOCK_ELEMENTS,
    Array,
    Piece,
    Region,
    as_pieces,
    extent,
    ml_dtypes,
    overlap,
    pieces_of,
    values_of,
)
from compat.worker.records import ArrayRecord

Tolerance = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    # These describe the first wrong element.
    index: tuple[int, ...]
    got: str
    expected: str
    rank: int
    # These describe all the wrong elements.
    count: int = 0
    errors: tuple[float, float] | None = None  # for floats, the largest absolute and relative one
    only_special: bool = False  # NaNs became other NaNs, or zeros and subnormals other such

    def extent(self, shape: Sequence[int]) -> str:
        """Say how many elements differ and by how much, which tells drift from garbage."""
        facts = [f"{self.count:,} of {math.prod(shape):,} differ"] if shape else []
        if self.errors:
            facts.append("largest error {:.3g} absolute, {:.3g} relative".format(*self.errors))
        return ", ".join(facts)


def array_difference(expected: ArrayRecord, got: ArrayRecord, tolerance: Tolerance | None = None) -> Difference | None:
    if "sparse" not in expected and "sparse" not in got:
        return difference(pieces_of(expected), pieces_of(got), tolerance)
    indices, one, other = _align_entries(expected, got)
    found = difference(one, other, tolerance)
    return replace(found, index=tuple(indices[found.index].tolist())) if found else None


def difference(expected: Sequence[Piece], got: Sequence[Piece], tolerance: Tolerance | None) -> Difference | None:
    """Compare every piece of `got`, replicas too, with every piece of `expected` that it overlaps."""
    # Once glibc has freed this much in one piece, it keeps a block's temporaries for the next one. Otherwise it gives
    # them back to the system each time, and the page faults take four times as long as the arithmetic.
    np.empty(128 * BLOCK_ELEMENTS, np.uint8)
    first, counts, errors, only_special = None, Counter[Region](), [], True
    blocks = ((one, other, region) for other in got for one in expected for region in overlap(one.region, other.region))
    for reference, piece, region in blocks:
        theirs, ours = reference.cut(region), piece.cut(region)
        if theirs.dtype == ours.dtype and theirs.tobytes() == ours.tobytes():
            continue
        wrong = np.flatnonzero(~same_elements(theirs, ours, tolerance))
        if not wrong.size:
            continue
        if wrong.size < ours.size:
            theirs, ours = theirs[wrong], ours[wrong]
        if first is None:
            offset = np.unravel_index(wrong[0], extent(region))
            index = tuple(int(a + b) for a, b in zip(region[0], offset, strict=True))
            first = Difference(index, *_show_pair(ours[:1], theirs[:1]), piece.rank)
        counts[region] = max(counts[region], wrong.size)  # of several replicas, the worst
        if is_float(theirs) and is_number(ours):
            errors.append(largest_errors(theirs, ours))
        alike_floats = ours.dtype == theirs.dtype and "float" in ours.dtype.name
        only_special = only_special and alike_floats and bool(_both_special(theirs, ours).all())
    if first is None:
        return None
    largest = (max(pair[0] for pair in errors), max(pair[1] for pair in errors)) if errors else None
    return replace(first, count=counts.total(), errors=largest, only_special=only_special)


def _align_entries(expected: ArrayRecord, got: ArrayRecord) -> tuple[Array, list[Piece], list[Piece]]:
    """Return every index at which either array holds more than a zero, and the values of each there.

    This lines a sparse array up with another array without making it dense.
    """
    entries = [_entries(array) for array in (expected, got)]
    indices, positions = np.unique(np.concatenate([each for each, _ in entries]), axis=0, return_inverse=True)
    sides = []
    for (_, values), own in zip(entries, np.split(positions.reshape(-1), [len(entries[0][0])]), strict=True):
        side = np.zeros(len(indices), values.dtype)
        side[own] = values
        sides.append(as_pieces(side))
    return indices, sides[0], sides[1]


def _entries(array: ArrayRecord) -> tuple[Array, Array]:
    """Return the index of each single element, in rows, and those elements."""
    if "sparse" not in array:
        return _entries_of_dense(array)
    halves = array["sparse"]["indices"], array["sparse"]["values"]
    indices, values = (values_of(half["shards"][0], half["dtype"]) for half in halves)
    dense = values.shape[1:]
    within = np.indices(dense).reshape(len(dense), math.prod(dense)).T
    return np.hstack([indices.repeat(len(within), 0), np.tile(within, (len(indices), 1))]), values.reshape(-1)


def _entries_of_dense(array: ArrayRecord) -> tuple[Array, Array]:
    indices, values = [np.zeros((0, len(array["shape"])), "int64")], []
    for piece in pieces_of(array):
        flat = piece.cut(piece.region)
        held = flat.view(np.uint8).reshape(flat.size, -1).any(axis=1)
        indices.append(np.argwhere(held.reshape(piece.values.shape)) + np.array(piece.start, "int64"))
        values.append(flat[held])
    return np.concatenate(indices), np.concatenate(values or [np.zeros(0)])


def same_elements(expected: Array, got: Array, tolerance: Tolerance | None) -> Array:
    """Compare bit for bit within one dtype, and as exact numbers between two.

    A tolerance applies to floats of one dtype only.
    """
    with warnings.catch_warnings(action="ignore"):  # widening a signalling NaN warns
        if expected.dtype == got.dtype and tolerance is not None and is_float(got):
            return np.asarray(np.isclose(_widen(got), _widen(expected), *tolerance, equal_nan=True))
        if expected.dtype == got.dtype:
            return np.asarray((_bits(expected) == _bits(got)).all(axis=1))
        if expected.dtype.kind == got.dtype.kind in "mM":
            return np.asarray((expected == got) | (np.isnat(expected) & np.isnat(got)))
        if is_float(expected) and is_float(got):
            one, other = _widen(expected), _widen(got)
            return np.asarray(_same_floats(one.real, other.real) & _same_floats(one.imag, other.imag))
        pairs = zip(expected.tolist(), got.tolist(), strict=True)
        if is_number(expected) and is_number(got):
            return np.array([same_number(a, b) for a, b in pairs], bool)
        return np.array([a == b for a, b in pairs], bool)


def same_number(a: Any, b: Any) -> bool:
    """Compare in Python, which holds an int to a float exactly, where NumPy would round the int."""
    parts = ((a.real, b.real), (a.imag, b.imag))
    return all(
        (x == y and (x != 0 or math.copysign(1, x) == math.copysign(1, y))) or (x != x and y != y) for x, y in parts
    )


def _show_pair(got: Array, expected: Array) -> tuple[str, str]:
    texts = [repr(value.tolist()[0]) for value in (got, expected)]
    if texts[0] == texts[1]:
        texts = [f"{texts[0]} (0x{value.tobytes()[::-1].hex()})" for value in (got, expected)]
    return texts[0], texts[1]


def largest_errors(expected: Array, got: Array) -> tuple[float, float]:
    """Return the largest absolute and relative error. A NaN is infinitely far from all but another NaN."""
    with warnings.catch_warnings(action="ignore"):
        one, other = _widen(expected), _widen(got)
        absolute = abs(other - one)
        if np.isfinite(largest := absolute.max()):  # the usual case, and far cheaper; `fmax` skips 0 / 0
            return float(largest), float(np.fmax.reduce(absolute / abs(one), initial=0))
        alike = (one == other) | (np.isnan(one) & np.isnan(other))
        absolute = np.where(alike, 0, np.nan_to_num(absolute, nan=np.inf, posinf=np.inf))
        relative = np.where(alike, 0, np.nan_to_num(absolute / abs(one), nan=np.inf, posinf=np.inf))
        return float(absolute.max()), float(relative.max())


def _both_special(one: Array, other: Array) -> Array:
    """Mark where both are NaNs, or both are zeros or subnormals. Arithmetic does not keep those apart."""
    tiny = (np if one.dtype.type.__module__ == "numpy" else ml_dtypes()).finfo(one.dtype).tiny
    with warnings.catch_warnings(action="ignore"):
        return np.asarray((np.isnan(one) & np.isnan(other)) | ((abs(one) < tiny) & (abs(other) < tiny)))


def is_number(values: Array) -> bool:
    return values.dtype.kind in "biufc" or values.dtype.type.__module__ == "ml_dtypes"


def is_float(values: Array) -> bool:
    return is_number(values) and values.dtype.kind not in "biu" and "int" not in values.dtype.name


def _widen(values: Array) -> Array:
    """Return the values in a dtype that holds each of these floats exactly."""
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
