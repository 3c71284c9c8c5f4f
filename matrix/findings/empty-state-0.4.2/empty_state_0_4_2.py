"""Optimizer state that Orbax 0.4.2 saved fails to restore with a later JAX: optax's EmptyState became None."""

import sys
from pathlib import Path

import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"opt_state": optax.adam(0.1).init({"weights": jnp.ones(2)})}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(ocp.PyTreeCheckpointer().restore(path, item=state, restore_args=restore_args))
