"""The same key must give the same numbers after a resume."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax_files import read, write

SHARES_RANKS = True


def observed(state: Any) -> Any:
    return {"state": state, "next_draw": jax.random.bits(state["key"], (4,))}


def save(directory: Path) -> Any:
    state = {"key": np.array([0, 42], "uint32")}
    write(directory, state)
    return observed(state)


def load(directory: Path) -> Any:
    return observed(read(directory, {"key": np.zeros(2, "uint32")}))
