"""These types describe a recorded tree, which the worker writes and the host's judge reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypedDict, Union

# Kept checkpoints store records, so a change to what is recorded takes a new number, and the old way must stay.
RECORD_FORMAT = 2
# In someone's checkpoint, a bool, an int or a float counts as an array of this type with no dimensions.
PYTHON_NUMBER = "Python number"
# And each container on the way to a leaf has this type.
BRANCH = "dict"


class _Region(TypedDict):
    start: list[int]
    shape: list[int]


class Shard(_Region, total=False):
    hex: str  # the bytes, if they are few
    file: str  # or else where they are
    sha256: str  # or else their hash, when someone's whole checkpoint is recorded
    rank: int  # added by the host


class DeviceParts(TypedDict):
    axes: list[str]
    parts: list[list[Any]]  # for each device: its number, and the start and shape of its shard


class Sparse(TypedDict):
    indices: ArrayRecord  # [entries, sparse dimensions], each entry once
    values: ArrayRecord  # [entries, *dense dimensions]


class _Array(TypedDict):
    kind: Literal["array"]
    type: str
    dtype: str
    shape: list[int]
    shards: list[Shard]
    placement: DeviceParts | None
    spread: bool  # its other shards are on other ranks


class ArrayRecord(_Array, total=False):
    """A field that is left out is unknown or has no meaning for this array, and is not compared."""

    memory: int  # tensors of one tree with the same number are tied
    trainable: bool
    sparse: Sparse  # in place of shards
    remark: str  # on NaNs, infinities, or nothing but zeros
    traits: dict[str, str]  # of a tensor in someone's checkpoint: its class, strides, storage, device and attributes


class ValueRecord(TypedDict):
    kind: Literal["value"]
    type: str
    text: str  # equal only for equal values


class ContainerForm(TypedDict):
    """This describes a container in someone's checkpoint, apart from its children."""

    type: str  # the name of its class
    is_tuple: bool
    attributes: str  # a hash of them, or empty if it has none
    versions: dict[str, str]  # a state dict's `_metadata`: the JSON of each module's entry
    shell: str  # for a writer, a pickle of the emptied container or of its class, as hex
    keys: dict[str, str]  # for a writer, the same of each key that is neither text nor an integer


class _Container(TypedDict):
    kind: Literal["container"]
    type: str
    items: list[tuple[str, str, Record]]  # the key's type, the key's text, and the child
    ordered: bool  # a tuple
    keeps_order: bool  # the order of its keys is part of it


class ContainerRecord(_Container, total=False):
    form: ContainerForm


class OpaqueRecord(TypedDict):
    """This state cannot be compared. A save that returns it is refused."""

    kind: Literal["opaque"]
    type: str


class UnreadRecord(TypedDict):
    """This is code, or a library's own object, in a static field. It is not compared, and the result names it."""

    kind: Literal["unread"]
    type: str


Record = Union[ArrayRecord, ValueRecord, ContainerRecord, OpaqueRecord, UnreadRecord]


def array_record(
    kind: str,
    dtype: str,
    shape: Iterable[int],
    shards: list[Shard],
    placement: DeviceParts | None = None,
    spread: bool = False,
) -> ArrayRecord:
    return ArrayRecord(
        kind="array", type=kind, dtype=dtype, shape=list(shape), shards=shards, placement=placement, spread=spread
    )
