"""Under pmap each device has its own batch statistics and dropout key. Is one replica of eight enough?

With `keep_all`, what differs between devices is saved with its device axis.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import jax_utils
from orbax_files import read, write

REQUIRES = ["flax.jax_utils"]
PER_DEVICE = ("batch_mean", "dropout_key")


def kept(state: Any, keep_all: bool) -> Any:
    return {name: value if keep_all and name in PER_DEVICE else value[0] for name, value in state.items()}


def trained_state(offset: int) -> Any:
    count = jax.local_device_count()
    data = np.arange(offset, offset + 4 * count, dtype="float32").reshape(count, 2, 2)
    keys = np.arange(offset, offset + 2 * count, dtype="uint32").reshape(count, 2)

    def step(batch: Any, key: Any) -> Any:
        return {"params": jax.lax.psum(batch.sum(0), "devices"), "batch_mean": batch.mean(0), "dropout_key": key}

    return jax.device_get(jax.pmap(step, "devices")(data, keys))


def save(directory: Path, keep_all: bool = False) -> Any:
    state = trained_state(1)
    write(directory, kept(state, keep_all))
    return state


def load(directory: Path, keep_all: bool = False) -> Any:
    shapes = {"params": "float32", "batch_mean": "float32", "dropout_key": "uint32"}
    target = {name: np.zeros((jax.local_device_count(), 2), dtype) for name, dtype in shapes.items()}
    restored = read(directory, kept(target, keep_all))
    state = {n: v if keep_all and n in PER_DEVICE else jax_utils.replicate(v) for n, v in restored.items()}
    return jax.device_get(state)
