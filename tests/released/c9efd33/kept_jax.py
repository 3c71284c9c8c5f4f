"""The scenario of kept-jax/: a dataclass with static fields, and a structured array."""

import flax.struct
import jax.numpy as jnp
import numpy as np


@flax.struct.dataclass
class State:
    weight: jnp.ndarray
    table: np.ndarray
    epoch: int = flax.struct.field(pytree_node=False, default=3)
    position: tuple = flax.struct.field(pytree_node=False, default=(3, 1200))
    apply: object = flax.struct.field(pytree_node=False, default=jnp.tanh)


def save(directory):
    np.save(directory / "weight.npy", np.arange(4, dtype="float32"))
    return load(directory)


def load(directory, scale=1):
    return State(scale * jnp.asarray(np.load(directory / "weight.npy")), np.ones(2, [("a", "i4"), ("b", "f4")]))
