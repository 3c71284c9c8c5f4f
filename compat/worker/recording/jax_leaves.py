"""Record a JAX array, or the ShapeDtypeStruct that stands for one."""

from __future__ import annotations

import sys
from typing import Any

from ..records import ArrayRecord, DeviceParts, array_record
from .store import Store


def is_jax_array(node: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(node, (jax.Array, jax.ShapeDtypeStruct))


def record_jax_array(array: Any, store: Store) -> ArrayRecord:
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
