"""The shape of a spool's index, which a reader writes, and of the plan that the host makes of it for a writer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict

INDEX = "index.json"
Form = Literal["tensor", "numpy", "numpy scalar", "number", "pickle"]
# What holds a leaf under this key: a dict, by text or by an integer, a list or a tuple.
KeyKind = Literal["str", "int", "InList", "InTuple"]


class Spooled(TypedDict):
    keys: list[str]
    form: Form
    dtype: str
    shape: list[int]
    file: str
    offset: int
    length: int


class PlannedLeaf(TypedDict):
    keys: Sequence[tuple[KeyKind, str]]
    source: Spooled  # tied leaves have the same
