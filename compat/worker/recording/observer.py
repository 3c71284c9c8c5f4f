"""Walk a tree, and record every container, key and value, and the bytes of every shard that this rank holds."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import struct
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from ..failures import ContractError
from ..messages import storable
from ..records import ContainerRecord, OpaqueRecord, Record, UnreadRecord, ValueRecord, array_record
from . import branches
from .arrays import INLINE_BYTES, ShardStore, is_jax_array, is_tensor, quantized_parts, record_jax_array, record_tensor

MAX_DEPTH = 100
ELEMENTS_SHOWN = 8
# These are the ids of the containers on the way down to a node.
Ancestors = tuple[int, ...]


class _UncomparableError(Exception):
    """Its message says what the value is, to follow the word "a"."""


def bytes_of_array(array: Any) -> bytes | memoryview:
    """Return the bytes of an array. A large one is not copied if its order allows that."""
    if array.nbytes <= INLINE_BYTES:
        return bytes(array.tobytes())
    return memoryview(sys.modules["numpy"].ascontiguousarray(array).reshape(-1).view("uint8"))


@dataclasses.dataclass(frozen=True)
class Observer:
    store: ShardStore

    def observe(self, node: Any, ancestors: Ancestors = (), static: bool = False) -> Record:
        if len(ancestors) > MAX_DEPTH:
            raise ContractError(f"its state holds itself, or is nested more than {MAX_DEPTH} deep")
        try:
            return self._record(node, ancestors, static)
        except _UncomparableError as error:
            what = storable(str(error))
            return UnreadRecord(kind="unread", type=what) if static else OpaqueRecord(kind="opaque", type=what)

    def _record(self, node: Any, ancestors: Ancestors, static: bool) -> Record:
        kind, inside = type(node).__name__, (*ancestors, id(node))
        if is_jax_array(node):
            return record_jax_array(node, self.store)
        if is_tensor(node):
            return self.tensor(node, inside)
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(node, (numpy.ndarray, numpy.generic)) and not node.dtype.hasobject:
            return self.numpy_array(node, inside)
        if (text := self.value_text(node)) is not None:
            return ValueRecord(kind="value", type=kind, text=storable(text))
        if static and isinstance(node, type):  # such as a dtype
            return ValueRecord(kind="value", type="class", text=node.__name__)
        if static and (callable(node) or id(node) in ancestors):
            raise _UncomparableError(kind)
        children = branches.children_of(node)
        if children is None and static and branches.is_own_object(node):
            children = branches.attributes_of(node)
        if children is None:
            raise _UncomparableError(kind)
        record = self._container(kind, children, inside, static, self.static_fields(node, children))
        if static and record["items"] and all(child["kind"] == "unread" for _, _, child in record["items"]):
            raise _UncomparableError(kind)  # all code, as an optax transformation is
        if isinstance(node, deque) and node.maxlen:
            record["type"] += f"(maxlen={node.maxlen})"
        record["ordered"], record["keeps_order"] = isinstance(node, tuple), isinstance(node, OrderedDict)
        return record

    def _container(
        self, kind: str, children: branches.Pairs, ancestors: Ancestors, static: bool, static_fields: branches.Pairs
    ) -> ContainerRecord:
        try:
            keys = [self.key(key) for key, _ in (*children, *static_fields)]
        except _UncomparableError as error:
            raise _UncomparableError(f"{kind} whose keys include a {error}") from error
        if len(set(keys)) < len(keys):
            [((key_type, _), count)] = Counter(keys).most_common(1)
            raise _UncomparableError(f"{kind} with {count} {key_type} keys that are equal in value")
        records = [self.observe(child, ancestors, static) for _, child in children]
        records += [self.observe(child, ancestors, True) for _, child in static_fields]
        items = [(key_type, text, record) for (key_type, text), record in zip(keys, records)]
        return ContainerRecord(kind="container", type=kind, items=items, ordered=False, keeps_order=False)

    def parts(self, kind: str, parts: dict[str, Any], ancestors: Ancestors) -> ContainerRecord:
        """Record one value that is made of several."""
        return self._container(kind, list(parts.items()), ancestors, False, [])

    def tensor(self, tensor: Any, ancestors: Ancestors) -> Record:
        if tensor.is_quantized:
            return self.parts("torch.Tensor (quantized)", quantized_parts(tensor), ancestors)
        return record_tensor(tensor, self.store)

    def numpy_array(self, array: Any, ancestors: Ancestors) -> Record:
        if hasattr(array, "mask"):
            return self.parts("MaskedArray", {"data": array.data, "mask": array.mask}, ancestors)
        kind = f"numpy.{type(array).__name__}" if isinstance(array, sys.modules["numpy"].ndarray) else "numpy scalar"
        kind = kind.replace("memmap", "ndarray")  # where the bytes lie is no part of the state
        if array.dtype.names:
            return self.structured_array(array, kind, ancestors)
        plain = array.dtype.isnative and array.dtype.kind not in "SUmM" and not array.dtype.name.startswith("void")
        shard = self.store.shard([0] * array.ndim, array.shape, bytes_of_array(array))
        return array_record(kind, str(array.dtype.name if plain else array.dtype.str), array.shape, [shard])

    def structured_array(self, array: Any, kind: str, ancestors: Ancestors) -> Record:
        record = self.parts(f"{kind} (structured)", {name: array[name] for name in array.dtype.names}, ancestors)
        record["keeps_order"] = True
        return record

    def static_fields(self, node: Any, children: branches.Pairs) -> branches.Pairs:
        return branches.static_fields_of(node, children)

    def value_text(self, node: Any) -> str | None:
        if isinstance(node, enum.Enum) and not isinstance(node, (int, float, str)):
            try:
                return f"{type(node).__name__}.{node.name} = {self.member_text(node.value)}"
            except _UncomparableError:  # then its name is all that it stands for
                return f"{type(node).__name__}.{node.name}"
        if isinstance(node, (set, frozenset)):
            try:
                return set_text(map(self.member_text, node))
            except _UncomparableError as error:
                raise _UncomparableError(f"{type(node).__name__} that holds a {error}") from error
        return plain_text(node)

    def member_text(self, node: Any) -> str:
        """Return the text of a set's member or of a key. Its repr could round values, or hold an address."""
        node = without_numpy(node)
        if isinstance(node, tuple):
            return f"({', '.join(map(self.member_text, node))})"
        if isinstance(node, (frozenset, enum.Enum)):
            return str(self.value_text(node))
        if plain_text(node) is not None:
            return repr(node)
        record = json.dumps(Observer(ShardStore(None)).observe(node), sort_keys=True)
        if '"kind": "opaque"' in record or '"spread": true' in record:
            raise _UncomparableError(type(node).__name__)
        small = is_tensor(node) and node.numel() <= ELEMENTS_SHOWN and not node.is_quantized and not node.is_meta
        shown = node.to_dense().tolist() if small else "..."
        return f"{type(node).__name__}({shown}) #{hashlib.sha256(record.encode()).hexdigest()[:16]}"

    def key(self, key: Any) -> tuple[str, str]:
        kind, key = type(key).__name__, without_numpy(key)
        if isinstance(key, enum.Enum):
            text = str(key.value if isinstance(key, (int, str)) else key)  # Python 3.11 changed str() of the former
        else:
            text = self.member_text(key) if plain_text(key) is None else str(key)
        return (kind, text) if storable(text) == text else (f"{kind} (escaped)", storable(text))


class FirstFormatObserver(Observer):
    """This records as format 1 did, so that a load can be compared with a checkpoint that was kept then."""

    def tensor(self, tensor: Any, ancestors: Ancestors) -> Record:
        if tensor.is_quantized:
            return OpaqueRecord(kind="opaque", type=type(tensor).__name__)
        record = record_tensor(tensor, self.store)
        record["type"] = record["type"].partition(" ")[0] + (" (sparse)" if "sparse" in str(tensor.layout) else "")
        return record

    def structured_array(self, array: Any, kind: str, ancestors: Ancestors) -> Record:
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
        return super().member_text(node) if isinstance(node, (frozenset, tuple)) else repr(without_numpy(node))

    def key(self, key: Any) -> tuple[str, str]:
        return type(key).__name__, storable(self.member_text(key) if isinstance(key, (frozenset, tuple)) else str(key))


def plain_text(node: Any) -> str | None:
    """Return a text that is equal only for equal values, in every process, or None if it is no plain value.

    A float gives its bits, which repr loses for a NaN.
    """
    if isinstance(node, float):
        return f"float:{struct.pack('<d', node).hex()}"
    if isinstance(node, int):
        return f"int:{int(node):x}"
    if isinstance(node, (bytes, bytearray)):
        return repr(bytes(node))
    if isinstance(node, str):
        return str.__repr__(node)
    plain_module = type(node).__module__ in ("datetime", "decimal", "fractions", "uuid")
    library_value = type(node).__name__ in ("dtype", "device") or type(node).__module__ == "numpy.dtypes"
    if node is None or isinstance(node, (complex, range, PurePath)) or plain_module or library_value:
        return repr(node)
    return None


def set_text(members: Iterable[str]) -> str:
    return "{" + ", ".join(sorted(members, key=lambda text: (len(text), text))) + "}"


def without_numpy(node: Any) -> Any:
    return node.item() if type(node).__module__ == "numpy" and hasattr(node, "item") else node
