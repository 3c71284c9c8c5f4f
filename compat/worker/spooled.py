"""The shape of a spool's index, which a reader writes, and of the plan that the host makes of it for a writer."""

from __future__ import annotations

from typing import Literal, TypedDict, Union

INDEX = "index.json"
Form = Literal["tensor", "numpy", "numpy scalar", "number", "pickle", "random key"]
# A dict's key is given as its text, or as a pickle in hex.
KeyKind = Literal["str", "int", "float", "pickle"]


class Spooled(TypedDict):
    keys: list[str]
    form: Form
    dtype: str  # of a random key, the name of its generator
    shape: list[int]
    file: str
    offset: int
    length: int


class PlannedContainer(TypedDict):
    base: Literal["dict", "list", "tuple"]
    shell: str  # as in a ContainerForm; empty for a plain container
    modules: dict[str, str]  # for each entry of its `_metadata`, the name that the entry has in the shell
    is_one_entry: bool  # DCP stored it whole
    children: list[tuple[KeyKind, str, Planned]]


Planned = Union[PlannedContainer, Spooled]


class Plan(TypedDict):
    state: Planned
    header: dict[str, str]  # the notes of a safetensors file
