"""Orbax fails to save a NumPy bool scalar, though it saves a Python bool or a NumPy float32."""

import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"done": np.bool_(True)}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    print(ocp.PyTreeCheckpointer().restore(path))
