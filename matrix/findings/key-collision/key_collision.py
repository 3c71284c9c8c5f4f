"""Orbax stores state["a"]["b"] and state["a.b"] as one array, so both load with the same value."""

import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

step, path = sys.argv[1], Path(sys.argv[2]).resolve()
state = {"a": {"b": np.array([1.0])}, "a.b": np.array([2.0])}

if step == "save":
    ocp.PyTreeCheckpointer().save(path, state)
else:
    loaded = ocp.PyTreeCheckpointer().restore(path)
    assert loaded == state, f"differs: loaded {loaded}, saved {state}"
