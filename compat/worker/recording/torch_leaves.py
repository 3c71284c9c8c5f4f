"""Record a tensor: plain, distributed or sparse. A quantized one is taken apart into those."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from ..failures import ContractError
from ..records import ArrayRecord, DeviceParts, OpaqueRecord, Sparse, array_record
from .store import Store


def is_tensor(node: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(node, torch.Tensor)


def quantized_parts(tensor: Any) -> dict[str, Any]:
    parts = {"dtype": tensor.dtype, "shape": str(list(tensor.shape)), "int_repr": tensor.int_repr()}
    if "per_tensor" in str(tensor.qscheme()):
        return {**parts, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    # Copies, because two tensors that share their scales are not tied weights.
    return {**parts, "axis": tensor.q_per_channel_axis(), "scale": scales.clone(), "zero_point": zero_points.clone()}


def record_tensor(tensor: Any, store: Store) -> ArrayRecord | OpaqueRecord:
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
        record["sparse"] = Sparse(indices=_whole(entries.indices().T, store), values=_whole(entries.values(), store))
    elif store.values:
        record["shards"] = [store.shard(starts, local.shape, bytes_of_tensor(local))]
    return record


def _has_no_bytes_of_its_own(tensor: Any) -> bool:
    """As a ShardedTensor, a nested tensor, or a subclass that wraps other tensors."""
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


def _whole(tensor: Any, store: Store) -> ArrayRecord:
    shard = store.shard([0] * tensor.ndim, tensor.shape, bytes_of_tensor(tensor))
    return array_record("torch.Tensor", _dtype_of(tensor), tensor.shape, [shard])


def bytes_of_tensor(tensor: Any) -> memoryview:
    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
    data: Any = (ctypes.c_char * (dense.numel() * dense.element_size())).from_address(dense.data_ptr())
    data.owner = dense  # which must outlive the view
    return memoryview(data)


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
