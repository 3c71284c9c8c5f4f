"""Orbax fails to save an array that pmap returned."""

import os
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": np.ones((2, 3), "float32")}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, jax.pmap(lambda x: x)(state))
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(ocp.PyTreeCheckpointer().restore(path, item=state, restore_args=restore_args))
