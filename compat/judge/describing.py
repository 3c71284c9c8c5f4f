"""Walk a record, and put its paths and values into words."""

import math
import struct
from collections.abc import Iterator
from typing import Any

from compat.judge.pieces import is_hashed, shards_of, values_of
from compat.model.secrets import redact
from compat.model.verdicts import Symptom, TextPath, Verdict
from compat.worker.records import ArrayRecord, Record, Shard, ValueRecord

LONGEST_VALUE = 200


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
    """Whether it holds no value that could be compared."""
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
    value = scalar(node)
    if isinstance(value, float) and math.isnan(value):
        return f"nan (0x{struct.pack('>d', value).hex()})"
    text = hex(value) if isinstance(value, int) and value.bit_length() > 512 else redact(str(value))
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def scalar(node: ArrayRecord | ValueRecord) -> Any:
    """A number if it is one, or else its text."""
    if node["kind"] == "array":
        element = values_of(node["shards"][0], node["dtype"]).item()
        return element if isinstance(element, (int, float, complex)) else repr(element)
    kind, _, digits = node["text"].partition(":")
    if kind == "float":
        return struct.unpack("<d", bytes.fromhex(digits))[0]
    if kind == "int":
        return bool(int(digits, 16)) if node["type"] == "bool" else int(digits, 16)
    return complex(node["text"]) if node["type"] == "complex" else node["text"]
