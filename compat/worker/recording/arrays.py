"""Record a JAX array or a torch tensor, with the bytes of each shard that this rank holds."""

from __future__ import annotations

import ctypes
import dataclasses
import hashlib
import sys
import tempfile
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from ..failures import ContractError
from ..records import ArrayRecord, DeviceParts, OpaqueRecord, Shard, Sparse, array_record

INLINE_BYTES = 1 << 16
UNHASHED_BYTES = 256


@dataclasses.dataclass(frozen=True)
class ShardStore:
    """This decides where the bytes of one tree's record go: inline, into files, or into hashes."""

    spill: Path | None  # larger shards go to files here; with None, only their hashes are kept
    values: bool = True  # off for a load target, where only types and placement matter
    _memories: dict[Hashable, tuple[int, Any]] = dataclasses.field(default_factory=dict)

    def shard(self, starts: Iterable[int], shape: Iterable[int], data: bytes | memoryview) -> Shard:
        shard = Shard(start=list(starts), shape=list(shape))
        if not self.values:
            shard["hex"] = ""
        elif len(data) <= (INLINE_BYTES if self.spill else UNHASHED_BYTES):
            shard["hex"] = data.hex()
        elif self.spill is None:
            shard["sha256"] = hashlib.sha256(data).hexdigest()
        else:
            self.spill.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.spill, delete=False) as file:
                file.write(data)
            shard["file"] = file.name
        return shard

    def memory_number(self, memory: Hashable, owner: Any) -> int:
        """Number a piece of memory. Its owner is kept, so that the address cannot pass to another tensor."""
        return self._memories.setdefault(memory, (len(self._memories), owner))[0]


def is_jax_array(node: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(node, (jax.Array, jax.ShapeDtypeStruct))


def record_jax_array(array: Any, store: ShardStore) -> ArrayRecord:
    """Record a JAX array, or the ShapeDtypeStruct that stands for one."""
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    is_key = str(array.dtype).startswith("key<")
    kind = f"jax {array.dtype}" if is_key else "jax.Array"
    placement = _placement(array.sharding, array.shape) if array.sharding else None
    if not store.values or isinstance(array, jax.ShapeDtypeStruct):
        return array_record(kind, "uint32" if is_key else str(array.dtype), array.shape, [], placement)
    data = jax.random.key_data(array) if is_key else array
    shards = []
    for shard in data.addressable_shards:
        part = numpy.asarray(shard.data)
        starts = _starts(shard.index)
        extent = part.shape if part.ndim == len(starts) else (1, *part.shape)  # pmap drops its device axis
        shards.append(store.shard(starts, extent, part.tobytes()))
    return array_record(kind, str(data.dtype), data.shape, shards, placement, not array.is_fully_addressable)


def _placement(sharding: Any, shape: tuple[int, ...]) -> DeviceParts:
    return DeviceParts(
        axes=list(getattr(getattr(sharding, "mesh", None), "axis_names", [])),
        parts=sorted(
            [device.id, _starts(index), list(sharding.shard_shape(shape))]
            for device, index in sharding.addressable_devices_indices_map(shape).items()
        ),
    )


def _starts(index: tuple[slice, ...]) -> list[int]:
    return [part if isinstance(part, int) else part.start or 0 for part in index]


def is_tensor(node: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(node, torch.Tensor)


def quantized_parts(tensor: Any) -> dict[str, Any]:
    parts = {"dtype": tensor.dtype, "shape": str(list(tensor.shape)), "int_repr": tensor.int_repr()}
    if "per_tensor" in str(tensor.qscheme()):
        return {**parts, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    # They are copied, because two tensors that share their scales are not tied weights.
    return {**parts, "axis": tensor.q_per_channel_axis(), "scale": scales.clone(), "zero_point": zero_points.clone()}


def record_tensor(tensor: Any, store: ShardStore) -> ArrayRecord | OpaqueRecord:
    distributed = hasattr(tensor, "device_mesh")
    local = tensor.to_local() if distributed else tensor
    local = local.wait() if hasattr(local, "wait") else local
    if _has_no_bytes_of_its_own(local):
        return OpaqueRecord(kind="opaque", type=type(tensor).__name__)
    starts = _dtensor_starts(tensor) if distributed else [0] * tensor.ndim
    axes = [str(placement) for placement in getattr(tensor, "placements", [])]
    placement = DeviceParts(axes=axes, parts=[[0, starts, list(local.shape)]])
    record = array_record(_type_of(tensor), _dtype_of(tensor), tensor.shape, [], placement, distributed)
    if tensor.is_leaf:  # anything else has the flag only because of what it was computed from
        record["trainable"] = tensor.requires_grad
    if local.is_meta or starts is None:
        return record
    if str(local.layout) == "torch.strided" and local.numel():
        steps = sorted((step, size) for step, size in zip(local.stride(), local.shape) if size > 1)
        record["memory"] = store.memory_number((local.data_ptr(), local.element_size(), *steps), local)
    if store.values and "sparse" in str(local.layout):
        entries = local.detach().to_sparse().coalesce()
        record["sparse"] = Sparse(
            indices=_record_whole(entries.indices().T, store), values=_record_whole(entries.values(), store)
        )
    elif store.values:
        record["shards"] = [store.shard(starts, local.shape, bytes_of_tensor(local))]
    return record


def _has_no_bytes_of_its_own(tensor: Any) -> bool:
    """Return whether it is a ShardedTensor, a nested tensor, or a subclass that wraps other tensors."""
    if not hasattr(tensor, "data_ptr") or hasattr(tensor, "local_shards") or tensor.is_nested:
        return True
    return str(tensor.layout) == "torch.strided" and not tensor.is_meta and tensor.numel() and not tensor.data_ptr()


def _type_of(tensor: Any) -> str:
    kind = "torch.Parameter" if isinstance(tensor, sys.modules["torch"].nn.Parameter) else "torch.Tensor"
    layout = str(tensor.layout).removeprefix("torch.")
    if layout in ("sparse_bsr", "sparse_bsc"):
        start = tensor.values().ndim - tensor.dense_dim() - 2
        layout += f", blocks of {list(tensor.values().shape[start : start + 2])}"
    if "sparse" in layout and tensor.dense_dim():
        layout += f", {tensor.dense_dim()} dense dimensions"
    return kind if layout == "strided" else f"{kind} ({layout})"


def _dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _record_whole(tensor: Any, store: ShardStore) -> ArrayRecord:
    shard = store.shard([0] * tensor.ndim, tensor.shape, bytes_of_tensor(tensor))
    return array_record("torch.Tensor", _dtype_of(tensor), tensor.shape, [shard])


def bytes_of_tensor(tensor: Any) -> memoryview:
    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
    data: Any = (ctypes.c_char * (dense.numel() * dense.element_size())).from_address(dense.data_ptr())
    data.owner = dense  # which must outlive the view
    return memoryview(data)


def _dtensor_starts(tensor: Any) -> list[int] | None:
    """Return where this rank's shard begins, or None if the rank is outside the mesh or the mesh is unusable."""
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
