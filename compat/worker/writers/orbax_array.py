"""An Orbax item of one array, as ArraySave and JaxRandomKeySave write it."""

from __future__ import annotations

from pathlib import Path

import orbax.checkpoint as ocp

from .orbax_folder import tree_for_orbax
from .spools import Spools


def write(spools: Spools, target: Path) -> None:
    ocp.Checkpointer(ocp.ArrayCheckpointHandler()).save(target, tree_for_orbax(spools)["checkpoint"])
