"""The source of a JAX case calls these functions."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .plain_values import from_hex, named_tuple, random_integers, strided

__all__ = ["from_hex", "jnp", "named_tuple", "random_integers", "strided"]


def jax_mesh(axes: dict[str, int], order: list[int] | None = None) -> Any:
    devices = np.array(jax.devices())[order or slice(None)]
    return jax.sharding.Mesh(devices.reshape(*axes.values()), tuple(axes))


def over(mesh: Any, *spec: Any) -> Any:
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))


def one_device() -> Any:
    return jax.sharding.SingleDeviceSharding(jax.local_devices()[0])


def put(values: Any, sharding: Any) -> Any:
    return jax.make_array_from_callback(values.shape, sharding, lambda index: values[(*index, ...)])


def abstract(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)


def registered_dataclass(**fields: Any) -> Any:
    cls = dataclasses.make_dataclass("Dataclass", list(fields))
    jax.tree_util.register_pytree_with_keys(
        cls,
        lambda node: ([(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in fields], None),
        lambda _, children: cls(*children),
    )
    return cls(**fields)
