"""The CheckpointManager of Orbax 0.5.17 fails to restore in a program that has not parsed absl's flags."""

import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": np.ones(2)}

if step == "save":
    ocp.PyTreeCheckpointer().save(path / "1" / "default", state)
else:
    print(ocp.CheckpointManager(path).restore(1, args=ocp.args.PyTreeRestore()))
