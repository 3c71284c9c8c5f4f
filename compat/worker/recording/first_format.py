"""Record a tree as format 1 did, so that today's load can be held to a checkpoint that was kept in that format."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from ..records import OpaqueRecord, Record, array_record
from ..wire import storable
from . import branches, texts
from .observer import Above, Observer
from .torch_leaves import record_tensor


class FirstFormatObserver(Observer):
    def tensor(self, tensor: Any, above: Above) -> Record:
        if tensor.is_quantized:
            return OpaqueRecord(kind="opaque", type=type(tensor).__name__)
        record = record_tensor(tensor, self.store)
        record["type"] = record["type"].partition(" ")[0] + (" (sparse)" if "sparse" in str(tensor.layout) else "")
        return record

    def structured_array(self, array: Any, kind: str, above: Above) -> Record:
        shard = self.store.shard([0] * array.ndim, array.shape, array.tobytes())
        return array_record(kind, str(array.dtype), array.shape, [shard])

    def static_fields(self, node: Any, children: branches.Pairs) -> branches.Pairs:
        fields = super().static_fields(node, children) if dataclasses.is_dataclass(node) else []
        return [(name, value) for name, value in fields if self.value_text(value) is not None]

    def value_text(self, node: Any) -> str | None:
        if isinstance(node, enum.Enum) and not isinstance(node, (int, float, str)):
            return f"{type(node).__name__}.{node.name} = {self.value_text(node.value)}"
        return super().value_text(node)

    def member_text(self, node: Any) -> str:
        return super().member_text(node) if isinstance(node, (frozenset, tuple)) else repr(texts.without_numpy(node))

    def key(self, key: Any) -> tuple[str, str]:
        return type(key).__name__, storable(self.member_text(key) if isinstance(key, (frozenset, tuple)) else str(key))
