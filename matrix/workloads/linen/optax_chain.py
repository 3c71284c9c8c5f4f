"""An optax chain with clipping, a masked weight decay and a schedule must resume at the right point of it."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from orbax_files import read, write

REQUIRES = ["optax"]
SHARES_RANKS = True
TOLERANCE = {"next_*": (1e-4, 1e-6)}
OPTIMIZER = optax.chain(
    optax.clip_by_global_norm(1.0),
    optax.masked(optax.scale_by_adam(), {"kernel": True, "bias": False}),
    optax.add_decayed_weights(0.1, mask={"kernel": True, "bias": False}),
    optax.scale_by_schedule(optax.linear_schedule(-0.1, -0.01, 8)),
)


def fresh_state(value: float) -> Any:
    params = {"kernel": value + np.arange(6, dtype="float32").reshape(2, 3), "bias": np.full(3, value, "float32")}
    optimizer = jax.tree_util.tree_map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(OPTIMIZER.init, params))
    return jax.device_put({"params": params, "optimizer": optimizer})


@jax.jit
def step(state: Any) -> Any:
    gradients = jax.tree_util.tree_map(jax.numpy.sin, state["params"])
    updates, optimizer = OPTIMIZER.update(gradients, state["optimizer"], state["params"])
    return {"params": optax.apply_updates(state["params"], updates), "optimizer": optimizer}


def save(directory: Path) -> Any:
    state = step(step(step(fresh_state(1.0))))
    write(directory, state)
    return {"state": state, "next_step": step(state)}


def load(directory: Path) -> Any:
    state = read(directory, fresh_state(-2.0))
    return {"state": state, "next_step": step(state)}
