"""With zarr3, Orbax 0.4 fails to load an array as a NumPy array."""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": np.ones(2)}
checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=True))

if step == "save":
    checkpointer.save(path, jax.device_put(state))
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(checkpointer.restore(path, item=state, restore_args=restore_args))
