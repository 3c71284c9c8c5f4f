"""Record a tree as JSON: every container, key and value, and the bytes of every shard that this rank holds.

Nothing here communicates between ranks or imports a framework: an array's library is already loaded.
"""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import struct
import sys
import tempfile
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from .failures import ContractError
from .wire import Message, printable

INLINE_BYTES = 1 << 16
MAX_DEPTH = 100


@dataclasses.dataclass(frozen=True)
class Observer:
    spill: Path  # larger shards go to files here
    values: bool = True  # off for a load target, where only types and placement matter

    def observe(self, node: Any, depth: int = 0) -> Message:
        if depth > MAX_DEPTH:
            raise ContractError(f"its state holds itself, or is nested more than {MAX_DEPTH} deep")
        numpy, jax, torch = (sys.modules.get(name) for name in ("numpy", "jax", "torch"))
        if jax and isinstance(node, (jax.Array, jax.ShapeDtypeStruct)):
            return self._jax_array(node)
        if torch and isinstance(node, torch.Tensor):
            return self._tensor(node)
        if numpy and isinstance(node, (numpy.ndarray, numpy.generic)) and not node.dtype.hasobject:
            if hasattr(node, "mask"):
                return {**self.observe({"data": node.data, "mask": node.mask}, depth + 1), "type": "MaskedArray"}
            kind = f"numpy.{type(node).__name__}" if isinstance(node, numpy.ndarray) else "numpy scalar"
            kind = kind.replace("memmap", "ndarray")  # where the bytes lie is no part of the state
            return _array(kind, _dtype(node), node.shape, [self._shard([0] * node.ndim, node.shape, node.tobytes())])
        if (text := _plain_text(node)) is not None:
            return {"kind": "value", "type": type(node).__name__, "text": text}
        if (children := _children(node)) is None:
            return {"kind": "opaque", "type": type(node).__name__}
        items = [[type(key).__name__, _key_text(key), self.observe(child, depth + 1)] for key, child in children]
        kind = type(node).__name__ + (f"(maxlen={node.maxlen})" if isinstance(node, deque) and node.maxlen else "")
        orders = {"ordered": isinstance(node, tuple), "keeps_order": isinstance(node, OrderedDict)}
        return {"kind": "container", "type": kind, "items": items, **orders}

    def _jax_array(self, array: Any) -> Message:
        jax, numpy = sys.modules["jax"], sys.modules["numpy"]
        sharding, shape, kind = array.sharding, array.shape, "jax.Array"
        placement = sharding and {
            "axes": list(getattr(getattr(sharding, "mesh", None), "axis_names", [])),
            "parts": sorted(
                [device.id, _starts(index), list(sharding.shard_shape(shape))]
                for device, index in sharding.addressable_devices_indices_map(shape).items()
            ),
        }
        if is_key := str(array.dtype).startswith("key<"):
            kind = f"jax {array.dtype}"
        if not self.values or isinstance(array, jax.ShapeDtypeStruct):
            return _array(kind, "uint32" if is_key else str(array.dtype), shape, [], placement)
        data = jax.random.key_data(array) if is_key else array
        shards = []
        for shard in data.addressable_shards:
            part = numpy.asarray(shard.data)
            starts = _starts(shard.index)
            extent = part.shape if part.ndim == len(starts) else (1, *part.shape)  # pmap drops its device axis
            shards.append(self._shard(starts, extent, part.tobytes()))
        return _array(kind, str(data.dtype), data.shape, shards, placement, not array.is_fully_addressable)

    def _tensor(self, tensor: Any) -> Message:
        dtype = str(tensor.dtype).removeprefix("torch.")
        distributed = hasattr(tensor, "device_mesh")
        local = tensor.to_local() if distributed else tensor
        if not hasattr(local, "data_ptr") or hasattr(local, "local_shards") or local.is_quantized or local.is_nested:
            return {"kind": "opaque", "type": type(tensor).__name__}
        starts = _dtensor_starts(tensor) if distributed else [0] * tensor.ndim
        placement = {"axes": [str(p) for p in getattr(tensor, "placements", [])], "parts": [[0, starts, local.shape]]}
        shards = []
        if self.values and not local.is_meta and starts is not None:
            local = local.wait() if hasattr(local, "wait") else local
            dense = local.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
            size = dense.numel() * dense.element_size()
            shards = [self._shard(starts, dense.shape, bytes((ctypes.c_char * size).from_address(dense.data_ptr())))]
        kind = "torch.Parameter" if isinstance(tensor, sys.modules["torch"].nn.Parameter) else "torch.Tensor"
        kind += " (sparse)" if "sparse" in str(tensor.layout) else ""
        return _array(kind, dtype, tensor.shape, shards, placement, distributed)

    def _shard(self, starts: list[int], shape: Iterable[int], data: bytes) -> Message:
        shard: Message = {"start": starts, "shape": list(shape)}
        if len(data) <= INLINE_BYTES or not self.values:
            return {**shard, "hex": data.hex() if self.values else ""}
        self.spill.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.spill, delete=False) as file:
            file.write(data)
        return {**shard, "file": file.name}


def _array(
    kind: str, dtype: str, shape: Iterable[int], shards: list[Message], placement: Any = None, spread: bool = False
) -> Message:
    """`spread` marks an array whose other shards are on other ranks."""
    fields = {"dtype": dtype, "shape": list(shape), "shards": shards, "placement": placement, "spread": spread}
    return {"kind": "array", "type": kind, **fields}


def _dtype(array: Any) -> str:
    if array.dtype.names:
        return str(array.dtype)
    plain = array.dtype.isnative and array.dtype.kind not in "SUmM" and not array.dtype.name.startswith("void")
    return str(array.dtype.name if plain else array.dtype.str)


def _starts(index: tuple[slice, ...]) -> list[int]:
    return [part if isinstance(part, int) else part.start or 0 for part in index]


def _dtensor_starts(tensor: Any) -> list[int] | None:
    """Where this rank's shard begins, or None if the rank is outside the mesh or the mesh is unusable."""
    try:
        coordinate, mesh_shape = tensor.device_mesh.get_coordinate(), tensor.device_mesh.mesh.shape
    except AttributeError:  # a mesh that was unpickled from another version of torch
        return None
    if coordinate is None:
        return None
    starts, sizes = [0] * tensor.ndim, list(tensor.shape)
    steps = list(zip(tensor.placements, mesh_shape, coordinate))
    # FSDP over tensor parallelism marks its split as strided, which means that it comes second.
    for placement, parts, position in sorted(steps, key=lambda step: hasattr(step[0], "split_factor")):
        if placement.is_partial():
            raise ContractError("its state holds a DTensor with a pending reduction; return its full_tensor()")
        if not placement.is_replicate():
            chunk = -(-sizes[placement.dim] // parts)
            skipped = min(chunk * position, sizes[placement.dim])
            starts[placement.dim] += skipped
            sizes[placement.dim] = min(chunk, sizes[placement.dim] - skipped)
    return starts


def _plain_text(node: Any) -> str | None:
    """Text that is equal only for equal values. A float gives its bits, which repr loses for a NaN."""
    if isinstance(node, enum.Enum) and not isinstance(node, (int, float, str)):
        return f"{type(node).__name__}.{node.name} = {_plain_text(node.value)}"
    if isinstance(node, float):
        return f"float:{struct.pack('<d', node).hex()}"
    if isinstance(node, int):
        return f"int:{int(node):x}"
    if isinstance(node, (set, frozenset)):
        return "{" + ", ".join(sorted(map(_member_text, node), key=lambda text: (len(text), text))) + "}"
    if isinstance(node, (bytes, bytearray)):
        return repr(bytes(node))
    if isinstance(node, str):
        return str.__repr__(node)
    plain_module = type(node).__module__ in ("datetime", "decimal", "fractions", "uuid")
    library_value = type(node).__name__ in ("dtype", "device") or type(node).__module__ == "numpy.dtypes"
    if node is None or isinstance(node, (complex, range, PurePath)) or plain_module or library_value:
        return repr(node)
    return None


def _member_text(node: Any) -> str:
    """The same in every process and version of NumPy, which repr is not."""
    if isinstance(node, frozenset):
        return str(_plain_text(node))
    if isinstance(node, tuple):
        return f"({', '.join(map(_member_text, node))})"
    return repr(node.item() if type(node).__module__ == "numpy" and hasattr(node, "item") else node)


def _key_text(key: Any) -> str:
    return printable(_member_text(key) if isinstance(key, (frozenset, tuple)) else str(key))


def _static_fields(node: Any, dynamic: set[Any]) -> list[tuple[str, Any]]:
    """A static field that holds a plain value, such as an epoch, is state. One that holds a function is code."""
    names = [field.name for field in dataclasses.fields(node)] if dataclasses.is_dataclass(node) else []
    fields = [(name, getattr(node, name, None)) for name in names if name not in dynamic]
    return [(name, value) for name, value in fields if value is not None and _plain_text(value) is not None]


def _children(node: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return zip(node._fields, node)
    if isinstance(node, (list, tuple, deque)):
        return enumerate(node)
    if jax := sys.modules.get("jax"):
        # A registered node, one level deep.
        pairs, _ = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda other: other is not node)
        if not (pairs and pairs[0][1] is node):
            names = ("key", "name", "idx")
            found = [(next(getattr(key, n) for n in names if hasattr(key, n)), child) for (key,), child in pairs]
            return found + _static_fields(node, {name for name, _ in found})
    if dataclasses.is_dataclass(node):
        return [(field.name, getattr(node, field.name)) for field in dataclasses.fields(node)]
    return None
