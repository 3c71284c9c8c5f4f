"""A Linen TrainState with batch statistics and AdamW, under jit or under pmap, must go on as if never stopped."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax import jax_utils
from flax.training import train_state
from orbax_files import read, write

REQUIRES = ["flax.linen", "flax.training.train_state", "optax"]
SHARES_RANKS = True
# XLA versions and device counts sum in different orders.
TOLERANCE = {"next_*": (1e-4, 1e-6)}
BATCH = np.sin(np.arange(32, dtype="float32") ** 2).reshape(8, 4)


class Model(nn.Module):
    @nn.compact
    def __call__(self, x: Any, axis: Any) -> Any:
        x = nn.Dense(8, use_bias=False)(x)
        return nn.Dense(4)(nn.tanh(nn.BatchNorm(use_running_average=False, axis_name=axis)(x)))


class State(train_state.TrainState):
    batch_stats: Any


def fresh_state(phase: float) -> Any:
    """Fill a new state without JAX's generator, whose numbers differ between versions."""

    def create() -> Any:
        variables = Model().init(jax.random.PRNGKey(0), BATCH, None)
        return State.create(apply_fn=Model().apply, tx=optax.adamw(0.01), **variables)

    def fill(leaf: Any) -> Any:
        return (0.6 + np.sin(phase + np.arange(leaf.size)) / 2).reshape(leaf.shape).astype(leaf.dtype)

    return jax.tree_util.tree_map(fill, jax.eval_shape(create))


def train_step(state: Any, batch: Any, axis: Any = None) -> Any:
    def loss(params: Any) -> Any:
        output, new = state.apply_fn(
            {"params": params, "batch_stats": state.batch_stats}, batch, axis, mutable=["batch_stats"]
        )
        return ((output - batch) ** 2).mean(), (output, new)

    gradients, (output, new) = jax.grad(loss, has_aux=True)(state.params)
    gradients = jax.lax.pmean(gradients, axis) if axis else gradients
    return state.apply_gradients(grads=gradients, **new), output


def stepper(pmap: bool) -> Callable[[Any], Any]:
    if not pmap:
        step = jax.jit(train_step)
        return lambda state: step(state, BATCH)
    mapped = jax.pmap(lambda state, batch: train_step(state, batch, "devices"), "devices")

    def step_on_all_devices(state: Any) -> Any:
        state, output = jax.device_get(mapped(jax_utils.replicate(state), BATCH.reshape(jax.device_count(), -1, 4)))
        return jax_utils.unreplicate(state), output.reshape(8, 4)

    return step_on_all_devices


def to_devices(state: Any, pmap: bool) -> Any:
    """Under jit, each array is split along its last dimension."""
    if pmap:
        return jax.tree_util.tree_map(np.asarray, state)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("model",))
    specs = [(), ("model",), (None, "model")]
    shardings = [jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec)) for spec in specs]
    return jax.tree_util.tree_map(lambda leaf: jax.device_put(leaf, shardings[leaf.ndim]), state)


def observe(state: Any, step: Callable[[Any], Any]) -> Any:
    after, output = step(state)
    return jax.tree_util.tree_map(np.asarray, {"state": state, "next_output": output, "next_step": after})


def save(directory: Path, pmap: bool = False) -> Any:
    state, step = fresh_state(0), stepper(pmap)
    for _ in range(2):
        state = to_devices(step(to_devices(state, pmap))[0], pmap)
    write(directory, state)
    return observe(state, step)


def load(directory: Path, pmap: bool = False) -> Any:
    return observe(read(directory, to_devices(fresh_state(1), pmap)), stepper(pmap))
