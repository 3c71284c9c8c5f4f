"""Load into a target, which says that the empty node was a tuple."""

from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp


def save(directory: Path, cure: bool = True) -> Any:
    state = {"empty": (), "weights": np.ones(2)}
    ocp.PyTreeCheckpointer().save(directory / "state", state)
    return state


def load(directory: Path, cure: bool = True) -> Any:
    target = {"empty": (), "weights": np.zeros(2)}
    return ocp.PyTreeCheckpointer().restore(directory / "state", item=target if cure else None)
