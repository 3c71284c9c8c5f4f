"""Orbax saves a NumPy scalar, but refuses the same scalar in the target of the restore."""

import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"scale": np.float32(0.5)}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(ocp.PyTreeCheckpointer().restore(path, item=state, restore_args=restore_args))
