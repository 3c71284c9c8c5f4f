"""With zarr3, Orbax fails to save a tree that holds an array with no elements."""

import sys
from pathlib import Path

import jax.numpy as jnp
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": jnp.ones(2), "empty": jnp.zeros(0)}
checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True))

if step == "save":
    checkpointer.save(path, state)
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(checkpointer.restore(path, item=state, restore_args=restore_args))
