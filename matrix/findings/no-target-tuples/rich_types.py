"""With support_rich_types on for both the save and the load, Orbax keeps a tuple a tuple with no target.

Orbax calls the option experimental, and its class has no public name.
"""

from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint._src.metadata.pytree_metadata_options import PyTreeMetadataOptions

REQUIRES = ["orbax.checkpoint._src.metadata.pytree_metadata_options"]


def checkpointer(cure: bool) -> Any:
    options = PyTreeMetadataOptions(support_rich_types=cure)
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(pytree_metadata_options=options))


def save(directory: Path, cure: bool = True) -> Any:
    state = {"layers": (np.arange(2.0), np.arange(3.0))}
    checkpointer(cure).save(directory / "state", state)
    return state


def load(directory: Path, cure: bool = True) -> Any:
    return checkpointer(cure).restore(directory / "state")
