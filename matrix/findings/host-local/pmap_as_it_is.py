"""Save the state of pmap_recipe with its device axis, as pmap holds it."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import jax_utils
from orbax_files import read, write
from pmap_recipe import distinct_replicas, example_state

REQUIRES = ["flax.jax_utils"]


def save(directory: Path) -> Any:
    state = jax_utils.replicate(example_state(7))
    write(directory, state)
    return distinct_replicas(state)


def load(directory: Path) -> Any:
    target = jax.tree_util.tree_map(np.asarray, jax_utils.replicate(example_state(0)))
    return distinct_replicas(jax.pmap(lambda state: state)(read(directory, target)))
