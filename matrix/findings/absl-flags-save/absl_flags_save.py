"""Orbax 0.5.17 fails to save in a program that has not parsed absl's flags."""

import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"weights": np.ones(2)}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    print(ocp.PyTreeCheckpointer().restore(path))
