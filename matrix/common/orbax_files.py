"""Save and restore a tree with the Orbax calls that every version has."""

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp


def write(directory: Path, tree: Any) -> None:
    ocp.PyTreeCheckpointer().save(directory / "state", tree)


def read(directory: Path, target: Any) -> Any:
    restore_args = ocp.checkpoint_utils.construct_restore_args(target)
    return ocp.PyTreeCheckpointer().restore(directory / "state", item=target, restore_args=restore_args)
