"""The source of a torch case calls these functions, and so do the formats that gather or distribute tensors."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
import torch
from torch.distributed.device_mesh import init_device_mesh

from .plain_values import from_hex, random_integers, strided

__all__ = ["from_hex", "np", "random_integers", "strided"]


def dtensors() -> Any:
    """Return the module of DTensor, which became public in torch 2.5."""
    public = importlib.import_module("torch.distributed.tensor")
    return public if hasattr(public, "DTensor") else importlib.import_module("torch.distributed._tensor")


@functools.cache
def torch_mesh(*shape: int) -> Any:
    return init_device_mesh("cpu", shape)


def tensor_from_hex(dtype: Any, shape: tuple[int, ...], digits: str) -> Any:
    return torch.frombuffer(bytearray.fromhex(digits), dtype=torch.uint8).view(dtype).reshape(shape).clone()


def column_major(tensor: Any) -> Any:
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def every_second(tensor: Any) -> Any:
    """Return the same values as a view into a larger tensor."""
    view = torch.empty((*tensor.shape, 2), dtype=tensor.dtype)[..., 1]
    return view.copy_(tensor)


def distribute(full: Any, mesh: Any, *splits: int | None) -> Any:
    """Make a DTensor without sending anything. Each mesh axis splits the dimension given for it, or replicates."""
    api, local = dtensors(), full
    for dimension, parts, position in zip(splits, mesh.mesh.shape, mesh.get_coordinate()):
        if dimension is not None:
            chunk = -(-local.shape[dimension] // parts)
            start = min(chunk * position, local.shape[dimension])
            local = local.narrow(dimension, start, min(chunk, local.shape[dimension] - start))
    placements = [api.Replicate() if dimension is None else api.Shard(dimension) for dimension in splits]
    local, stride = local.clone(memory_format=torch.contiguous_format), full.contiguous().stride()
    return api.DTensor.from_local(local, mesh, placements, run_check=False, shape=full.shape, stride=stride)


def distribute_like(full: Any, target: Any) -> Any:
    if not isinstance(full, torch.Tensor) or hasattr(full, "device_mesh") or not hasattr(target, "device_mesh"):
        return full
    return distribute(full, target.device_mesh, *(getattr(each, "dim", None) for each in target.placements))


def gather_tree(tree: Any) -> Any:
    """Return the tree with each DTensor whole on every rank. Tied ones stay tied."""
    done: dict[int, Any] = {}

    def gather(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: gather(child) for key, child in node.items()}
        if isinstance(node, (list, tuple)):
            return type(node)(map(gather, node))
        if hasattr(node, "full_tensor") and id(node) not in done:
            done[id(node)] = gather_tensor(node)
        return done.get(id(node), node)

    return gather(tree)


def gather_tensor(node: Any) -> Any:
    # gloo cannot send every dtype, so the bits travel as one of the same size that it can.
    def whole(local: Any) -> Any:
        carrier = {1: torch.uint8, 2: torch.float16, 4: torch.int32, 8: torch.int64}[local.element_size()]
        layout = {"run_check": False, "shape": node.shape, "stride": node.stride()}
        bits = dtensors().DTensor.from_local(local.view(carrier), node.device_mesh, node.placements, **layout)
        return bits.full_tensor().clone().view(local.dtype)

    local = node.to_local()
    if node.dtype == torch.complex128:  # which has none of its size
        return torch.view_as_complex(torch.stack([whole(part.contiguous()) for part in (local.real, local.imag)], -1))
    return whole(local)
