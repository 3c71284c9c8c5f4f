"""Read a record: walk its nodes, get at the values of its arrays, and put both into words."""

import importlib
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compat.model.secrets import redact
from compat.model.verdicts import Symptom, TextPath, Verdict
from compat.worker.records import ArrayRecord, Record, Shard, ValueRecord

Array = NDArray[Any]
BLOCK_ELEMENTS = 1 << 17  # so that the temporaries of a block stay in the processor's cache
# A region is the index at which a block starts, and the one at which it stops.
Region = tuple[tuple[int, ...], tuple[int, ...]]
LONGEST_VALUE = 200


def dtype_named(name: str) -> np.dtype[Any]:
    """Return NumPy's dtype of this name, or one that ml_dtypes adds, such as bfloat16."""
    if name not in np.sctypeDict:
        ml_dtypes()
    return np.dtype(name)


def ml_dtypes() -> Any:
    """Import ml_dtypes late. That can take a second, and most commands never meet one of its dtypes."""
    return importlib.import_module("ml_dtypes")


@dataclass(frozen=True)
class Piece:
    """A piece is one shard of an array. If its values lie in a file, they are read only when they are looked at."""

    start: tuple[int, ...]
    values: Array
    rank: int = 0

    @property
    def region(self) -> Region:
        return _region(self.start, self.values.shape)

    def cut(self, region: Region) -> Array:
        index = tuple(slice(a - base, b - base) for a, b, base in zip(*region, self.start, strict=True))
        return np.ascontiguousarray(self.values[index or ...]).reshape(-1)


def as_pieces(values: Array) -> list[Piece]:
    return [Piece((0,) * values.ndim, values)] if values.size else []


def pieces_of(array: ArrayRecord) -> list[Piece]:
    """Return the shards, without the empty ones and the replicas that repeat an earlier one byte for byte."""
    unique: dict[object, Shard] = {}
    for shard in array["shards"]:
        unique.setdefault((*shard["start"], *shard["shape"], shard.get("hex"), shard.get("file")), shard)
    return [
        Piece(tuple(shard["start"]), values_of(shard, array["dtype"]), shard.get("rank", 0))
        for shard in unique.values()
        if math.prod(shard["shape"])
    ]


def is_hashed(array: ArrayRecord) -> bool:
    """Return whether only a hash of its bytes is known, as for the larger arrays of someone's checkpoint."""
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
    """Return whether the shards divide up the array, with each part there at least once."""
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
    """Yield what two regions share, in blocks of rows that keep memory flat."""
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


def nodes(node: Record, path: TextPath = ()) -> Iterator[tuple[TextPath, Record]]:
    yield path, node
    if node["kind"] == "container":
        for _, key, child in node["items"]:
            yield from nodes(child, (*path, key))


def shards_in(state: Record) -> Iterator[Shard]:
    for _, node in nodes(state):
        if node["kind"] == "array":
            yield from shards_of(node)


def is_hollow(node: Record) -> bool:
    """Return whether it holds no value that could be compared."""
    return all(inner["kind"] in ("container", "unread") or inner["type"] == "NoneType" for _, inner in nodes(node))


def symptom_at(path: TextPath, verdict: Verdict, signature: str, text: str = "") -> Symptom:
    return Symptom(verdict, signature, f"{show_path(path)}: {text or signature}", path)


def show_path(path: TextPath) -> str:
    return "/".join(repr(key) if "/" in key or not key else key for key in path) or "the state"


def show(node: Record) -> str:
    if node["kind"] == "container":
        return f"{node['type']} of {len(node['items'])}"
    if node["kind"] == "opaque" or node["kind"] == "unread":
        return f"a {node['type']}"
    if node["kind"] == "array" and (node["shape"] or not node["shards"] or is_hashed(node)):
        return f"{node['dtype']}{node['shape']}"
    value = scalar_value(node)
    if isinstance(value, float) and math.isnan(value):
        return f"nan (0x{struct.pack('>d', value).hex()})"
    text = hex(value) if isinstance(value, int) and value.bit_length() > 512 else redact(str(value))
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def scalar_value(node: ArrayRecord | ValueRecord) -> Any:
    """Return the number that the leaf holds, or else its text."""
    if node["kind"] == "array":
        element = values_of(node["shards"][0], node["dtype"]).item()
        return element if isinstance(element, (int, float, complex)) else repr(element)
    kind, _, digits = node["text"].partition(":")
    if kind == "float":
        return struct.unpack("<d", bytes.fromhex(digits))[0]
    if kind == "int":
        return bool(int(digits, 16)) if node["type"] == "bool" else int(digits, 16)
    return complex(node["text"]) if node["type"] == "complex" else node["text"]
