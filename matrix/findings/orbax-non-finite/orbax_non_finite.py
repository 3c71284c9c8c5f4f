"""Orbax's safetensors reader refuses a file in which a tensor holds -inf, as an attention mask does."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

step, path = sys.argv[1], Path(sys.argv[2]).resolve() / "model.safetensors"

if step == "save":
    path.parent.mkdir()
    save_file({"mask": np.array([0.0, -np.inf], "float32")}, path)
else:
    from orbax.checkpoint import v1 as ocp

    with ocp.Context(checkpoint_layout=ocp.options.CheckpointLayout.SAFETENSORS):
        print(ocp.load_pytree(path))
