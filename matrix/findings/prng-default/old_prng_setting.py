"""Store jax_threefry_partitionable with the key, and set it again before the first draw.

JAX 0.5 changed its default from False to True. For a checkpoint that lacks it, set what its JAX had.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def save(directory: Path, cure: bool = True) -> Any:
    state = {"key": np.array([0, 42], "uint32"), "partitionable": np.array([jax.config.jax_threefry_partitionable])}
    ocp.PyTreeCheckpointer().save(directory / "state", state)
    return {"next_draw": jax.random.bits(state["key"], (4,))}


def load(directory: Path, cure: bool = True) -> Any:
    state = ocp.PyTreeCheckpointer().restore(directory / "state")
    if cure:
        jax.config.update("jax_threefry_partitionable", bool(state["partitionable"][0]))
    return {"next_draw": jax.random.bits(state["key"], (4,))}
