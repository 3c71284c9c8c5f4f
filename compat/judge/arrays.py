"""Compare the values of two recorded arrays, shard by shard, without assembling either."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from compat.cases.values import Array
from compat.worker.wire import Message

Tolerance = tuple[float, float]
BLOCK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Difference:
    index: tuple[int, ...]
    got: str
    expected: str
    rank: int


def first_difference(
    expected: Message, got: Message, tolerance: Tolerance | None = None, skip_special: bool = False
) -> Difference | None:
    """Every shard of `got`, replicas too, is held to every shard of `expected` that it overlaps."""
    references = [(shard, _values(shard, expected["dtype"])) for shard in _distinct(expected["shards"])]
    for shard in _distinct(got["shards"]):
        values = _values(shard, got["dtype"])
        for other, other_values in references:
            for start, stop in _overlap(shard, other):
                ours, theirs = _cut(values, shard, start, stop), _cut(other_values, other, start, stop)
                if expected["dtype"] == got["dtype"] and ours.tobytes() == theirs.tobytes():
                    continue
                same = same_elements(theirs, ours, tolerance)
                wrong = np.flatnonzero(~(same | _both_special(theirs, ours) if skip_special else same))
                if wrong.size:
                    offset = np.unravel_index(wrong[0], [b - a for a, b in zip(start, stop, strict=True)])
                    index = tuple(int(a + b) for a, b in zip(start, offset, strict=True))
                    return Difference(index, *show_pair(ours[wrong[:1]], theirs[wrong[:1]]), shard.get("rank", 0))
    return None


def is_covered(array: Message) -> bool:
    """Whether the shards are a partition of the array, each part there at least once."""
    parts = [{"start": start, "shape": shape} for start, shape in {_region(shard) for shard in array["shards"]}]
    inside = all(
        len(part["shape"]) == len(array["shape"])
        and all(a + n <= size for a, n, size in zip(part["start"], part["shape"], array["shape"], strict=True))
        for part in parts
    )
    if not inside or sum(math.prod(part["shape"]) for part in parts) != math.prod(array["shape"]):
        return False
    return not any(any(_overlap(one, other)) for n, one in enumerate(parts) for other in parts[:n])


def same_elements(expected: Array, got: Array, tolerance: Tolerance | None) -> Array:
    """Bit for bit within one dtype. Between two dtypes, as exact numbers."""
    if expected.dtype.kind in "biu" and got.dtype.kind in "biu":
        tolerance = None  # a step count or a token is never nearly right
    if expected.dtype != got.dtype and expected.dtype.kind == got.dtype.kind in "mM":
        return np.asarray((expected == got) | (np.isnat(expected) & np.isnat(got)))
    if expected.dtype == got.dtype and (tolerance is None or not _is_number(got)):
        return np.asarray((_bits(expected) == _bits(got)).all(axis=1))
    if not (_is_number(expected) and _is_number(got)):
        return np.array([a == b for a, b in zip(expected.tolist(), got.tolist(), strict=True)], bool)
    with warnings.catch_warnings(action="ignore"):  # widening a signalling NaN warns
        if tolerance is not None:
            return np.asarray(np.isclose(got.astype(complex), expected.astype(complex), *tolerance, equal_nan=True))
        pairs = zip(expected.tolist(), got.tolist(), strict=True)
        return np.array([same_number(a, b) for a, b in pairs], bool)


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


def only_element(array: Message) -> Any:
    return _values(array["shards"][0], array["dtype"]).item()


def _both_special(one: Array, other: Array) -> Array:
    """Where both are NaNs, or both are zeros or subnormals. Arithmetic does not keep those apart."""
    tiny = ml_dtypes.finfo(one.dtype).tiny  # type: ignore[no-untyped-call, unused-ignore]
    with warnings.catch_warnings(action="ignore"):
        return np.asarray((np.isnan(one) & np.isnan(other)) | ((abs(one) < tiny) & (abs(other) < tiny)))


def _is_number(values: Array) -> bool:
    return values.dtype.kind in "biufc" or values.dtype.type.__module__ == "ml_dtypes"


def _bits(values: Array) -> Array:
    rows = values.view(np.uint8).reshape(values.size, -1)
    if values.dtype.name in ("int4", "uint4"):  # the upper half of the byte is not part of the value
        return rows & 0x0F
    if values.dtype.name == "float128" and np.finfo(values.dtype).nmant == 63:  # nor is the padding of an x87 number
        return rows[:, :10]
    return rows


def _region(shard: Message) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(shard["start"]), tuple(shard["shape"])


def _distinct(shards: list[Message]) -> list[Message]:
    """Without the empty shards, and the replicas that are byte for byte the same as an earlier one."""
    unique = {(_region(shard), shard.get("hex"), shard.get("file")): shard for shard in reversed(shards)}
    return [shard for shard in reversed(unique.values()) if math.prod(shard["shape"])]


def _values(shard: Message, dtype: str) -> Array:
    raw = (
        np.memmap(shard["file"], mode="r") if "file" in shard else np.frombuffer(bytes.fromhex(shard["hex"]), np.uint8)
    )
    try:
        typed = raw.view(dtype)
    except (TypeError, ValueError):  # a dtype that only its own framework knows
        typed = raw.view(f"V{raw.size // math.prod(shard['shape'])}")
    return typed.reshape(shard["shape"])


def _overlap(one: Message, other: Message) -> Iterator[tuple[list[int], list[int]]]:
    """The region that two shards share, in blocks of rows that keep memory flat."""
    start = [max(a, b) for a, b in zip(one["start"], other["start"], strict=True)]
    ends = [[a + n for a, n in zip(shard["start"], shard["shape"], strict=True)] for shard in (one, other)]
    stop = [min(a, b) for a, b in zip(*ends, strict=True)]
    if not start:
        yield start, stop
    elif all(a < b for a, b in zip(start, stop, strict=True)):
        rows = max(1, BLOCK_ELEMENTS // math.prod(b - a for a, b in zip(start[1:], stop[1:], strict=True)))
        for row in range(start[0], stop[0], rows):
            yield [row, *start[1:]], [min(row + rows, stop[0]), *stop[1:]]


def _cut(values: Array, shard: Message, start: list[int], stop: list[int]) -> Array:
    index: Any = tuple(slice(a - base, b - base) for a, b, base in zip(start, stop, shard["start"], strict=True))
    return np.ascontiguousarray(values[index or ...]).reshape(-1)
