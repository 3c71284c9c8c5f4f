"""The values of a recorded array, as pieces that are read only when they are looked at."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compat.model.dtypes import dtype_named
from compat.worker.records import ArrayRecord, Shard

Array = NDArray[Any]
BLOCK_ELEMENTS = 1 << 17  # so that the temporaries of a block stay in the processor's cache
# Where a block starts, and where it stops.
Region = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Piece:
    start: tuple[int, ...]
    values: Array
    rank: int = 0

    @property
    def region(self) -> Region:
        return _region(self.start, self.values.shape)

    def cut(self, region: Region) -> Array:
        index = tuple(slice(a - base, b - base) for a, b, base in zip(*region, self.start, strict=True))
        return np.ascontiguousarray(self.values[index or ...]).reshape(-1)


def whole(values: Array) -> list[Piece]:
    return [Piece((0,) * values.ndim, values)] if values.size else []


def pieces_of(array: ArrayRecord) -> list[Piece]:
    """Without the empty shards, and the replicas that are byte for byte the same as an earlier one."""
    unique: dict[object, Shard] = {}
    for shard in array["shards"]:
        unique.setdefault((*shard["start"], *shard["shape"], shard.get("hex"), shard.get("file")), shard)
    return [
        Piece(tuple(shard["start"]), values_of(shard, array["dtype"]), shard.get("rank", 0))
        for shard in unique.values()
        if math.prod(shard["shape"])
    ]


def is_hashed(array: ArrayRecord) -> bool:
    """Whether only a hash of its bytes is known, as for the larger arrays of someone's checkpoint."""
    return any("sha256" in shard for shard in shards_of(array))


def shards_of(array: ArrayRecord) -> list[Shard]:
    parts = [array["sparse"]["indices"], array["sparse"]["values"]] if "sparse" in array else [array]
    return [shard for part in parts for shard in part["shards"]]


def values_of(shard: Shard, dtype: str) -> Array:
    raw = (
        np.memmap(shard["file"], mode="r") if "file" in shard else np.frombuffer(bytes.fromhex(shard["hex"]), np.uint8)
    )
    try:
        typed = raw.view(dtype_named(dtype))
    except (TypeError, ValueError):  # a dtype that only its own framework knows
        typed = raw.view(f"V{raw.size // max(1, math.prod(shard['shape']))}")
    return typed.reshape(shard["shape"])


def is_covered(array: ArrayRecord) -> bool:
    """Whether the shards are a partition of the array, each part there at least once."""
    if "sparse" in array:
        return True
    shape, regions = array["shape"], list({_region(shard["start"], shard["shape"]) for shard in array["shards"]})
    inside = all(
        len(stop) == len(shape) and all(end <= size for end, size in zip(stop, shape, strict=True))
        for _, stop in regions
    )
    if not inside or sum(math.prod(extent(region)) for region in regions) != math.prod(shape):
        return False
    return not any(any(overlap(one, other)) for n, one in enumerate(regions) for other in regions[:n])


def overlap(one: Region, other: Region) -> Iterator[Region]:
    """What two regions share, in blocks of rows that keep memory flat."""
    start, stop = tuple(map(max, one[0], other[0])), tuple(map(min, one[1], other[1]))
    if not start:
        yield start, stop
    elif all(a < b for a, b in zip(start, stop, strict=True)):
        rows = max(1, BLOCK_ELEMENTS // math.prod(extent((start, stop))[1:]))
        for row in range(start[0], stop[0], rows):
            yield (row, *start[1:]), (min(row + rows, stop[0]), *stop[1:])


def extent(region: Region) -> list[int]:
    return [b - a for a, b in zip(*region, strict=True)]


def _region(start: Sequence[int], shape: Sequence[int]) -> Region:
    return tuple(start), tuple(a + n for a, n in zip(start, shape, strict=True))
