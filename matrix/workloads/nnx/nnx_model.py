"""Build an NNX model with dropout, and its optimizer, as each Flax version documents it."""

import inspect
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

BATCH = np.sin(np.arange(8, dtype="float32")).reshape(2, 4)
TAKES_MODEL = "model" in inspect.signature(nnx.Optimizer.update).parameters  # from Flax 0.11


def values_from(start: float) -> Any:
    return lambda _, shape, dtype=None: jax.numpy.asarray(
        np.cos(start + np.arange(np.prod(shape))).reshape(shape), "float32"
    )


def linear(start: float) -> Any:
    return nnx.Linear(4, 4, kernel_init=values_from(start), bias_init=values_from(start), rngs=nnx.Rngs(0))


class Model(nnx.Module):
    def __init__(self, seed: int) -> None:
        self.linear = linear(seed)
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=seed))


def adamw(model: Any) -> Any:
    return nnx.Optimizer(model, optax.adamw(0.01), **{"wrt": nnx.Param} if TAKES_MODEL else {})


def train_step(model: Any, optimizer: Any) -> None:
    """Take a step without dropout, so that another random draw does not also show as another step."""
    nnx.jit(_update)(model, optimizer)


def _update(model: Any, optimizer: Any) -> None:
    gradients = nnx.grad(lambda model: (model(BATCH) ** 2).mean())(model)
    if TAKES_MODEL:
        optimizer.update(model, gradients)
    else:
        optimizer.update(gradients)


def weights(layer: Any) -> Any:
    return {"kernel": np.asarray(layer.kernel[...]), "bias": np.asarray(layer.bias[...])}


def is_key(leaf: Any) -> bool:
    return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def without_key_types(state: Any) -> Any:
    """Orbax before 0.11.7 cannot save a typed key, which is a finding of its own."""
    return jax.tree_util.tree_map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)


def with_key_types(state: Any, like: Any) -> Any:
    return jax.tree_util.tree_map(
        lambda leaf, old: jax.random.wrap_key_data(leaf) if is_key(old) else leaf, state, like
    )
