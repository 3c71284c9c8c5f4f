"""safetensors.numpy writes a transposed array in the order of its memory, so it loads scrambled."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

step, path = sys.argv[1], Path(sys.argv[2]) / "model.safetensors"
saved = np.arange(6, dtype="float32").reshape(2, 3).T

if step == "save":
    path.parent.mkdir()
    save_file({"kernel": saved}, path)
else:
    loaded = load_file(path)["kernel"]
    assert np.array_equal(loaded, saved), f"differs: loaded {loaded.tolist()}, saved {saved.tolist()}"
