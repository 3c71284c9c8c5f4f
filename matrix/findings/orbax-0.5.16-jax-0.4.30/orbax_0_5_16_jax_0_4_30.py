"""Orbax 0.5.16 cannot save beside JAX 0.4.30."""

import tempfile

import jax.numpy as jnp
import orbax.checkpoint as ocp

with tempfile.TemporaryDirectory() as folder:
    ocp.PyTreeCheckpointer().save(f"{folder}/checkpoint", {"weight": jnp.ones(2)})
