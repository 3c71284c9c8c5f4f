"""Orbax fails to save a tree that holds an array with no elements."""

import sys
from pathlib import Path

import jax.numpy as jnp
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": jnp.ones(2), "empty": jnp.zeros(0)}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(ocp.PyTreeCheckpointer().restore(path, item=state, restore_args=restore_args))
