"""Two processes save their halves asynchronously to one folder, and never called jax.distributed.initialize().

Each takes itself for the only one. They save in turn, so that the outcome is no race.
"""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

REQUIRES = ["orbax.checkpoint"]
SETUP = None


def manager(directory: Path) -> Any:
    return ocp.CheckpointManager(directory / "steps", ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler()))


def save(directory: Path) -> Any:
    rank = int(os.environ["RANK"])
    while rank and not (directory / f"done-{rank - 1}").exists():
        time.sleep(0.01)
    state, checkpoints = {"own_half": np.arange(4.0) + 4 * rank}, manager(directory)
    checkpoints.save(1, state)
    checkpoints.wait_until_finished()
    (directory / f"done-{rank}").touch()
    return state


def load(directory: Path) -> Any:
    return manager(directory).restore(1, {"own_half": np.zeros(4)})
