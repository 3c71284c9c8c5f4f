"""Orbax 0.5.4 fails to save any JAX array: it passes primary_host to a JAX that does not take it."""

import sys
from pathlib import Path

import jax.numpy as jnp
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": jnp.ones(2)}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(ocp.PyTreeCheckpointer().restore(path, item=state, restore_args=restore_args))
