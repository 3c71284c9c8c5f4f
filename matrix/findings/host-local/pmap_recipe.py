"""Save and resume pmap state on any number of hosts and devices."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import jax_utils
from jax.tree_util import tree_map

REQUIRES = ["flax.jax_utils"]


def save_replicated(path: Path, state: Any) -> None:
    # One replica as NumPy: it has no device axis and belongs to no host. Every process must call save.
    ocp.PyTreeCheckpointer().save(path, tree_map(lambda x: np.asarray(x)[0, ...], state))


def restore_replicated(path: Path, template: Any) -> Any:
    """`template` is the unreplicated state, as NumPy."""
    return jax_utils.replicate(ocp.PyTreeCheckpointer().restore(path, item=template))


def example_state(first: int) -> Any:
    return {"kernel": np.arange(first, first + 6, dtype="float32").reshape(2, 3), "step": np.array(first, "int32")}


def distinct_replicas(state: Any) -> Any:
    return tree_map(lambda x: np.unique(jax.device_get(x), axis=0), state)


def save(directory: Path) -> Any:
    state = jax_utils.replicate(example_state(7))
    save_replicated(directory / "state", state)
    return distinct_replicas(state)


def load(directory: Path) -> Any:
    return distinct_replicas(restore_replicated(directory / "state", example_state(0)))
