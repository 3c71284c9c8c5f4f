"""Without OCDBT, Orbax saves the keys "a.b" and "a/b" together, but fails to restore them."""

import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"a.b": np.array([1.0]), "a/b": np.array([2.0])}
checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False))

if step == "save":
    checkpointer.save(path, state)
else:
    restore_args = ocp.checkpoint_utils.construct_restore_args(state)
    print(checkpointer.restore(path, item=state, restore_args=restore_args))
