"""The same PRNG key gives other numbers before and after JAX 0.5."""

import sys
from pathlib import Path

import jax
import numpy as np

step, path = sys.argv[1], Path(sys.argv[2]) / "state.npz"

if step == "save":
    key = jax.random.PRNGKey(42)
    path.parent.mkdir()
    np.savez(path, key=key, next_draw=jax.random.bits(key, (4,)))
else:
    state = np.load(path)
    loaded, saved = jax.random.bits(state["key"], (4,)), state["next_draw"]
    assert np.array_equal(loaded, saved), f"differs: loaded {loaded}, saved {saved}"
