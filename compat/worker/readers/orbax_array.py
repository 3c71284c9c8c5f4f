"""An Orbax item of one array, as ArraySave and JaxRandomKeySave write it. No tree's handler reads that."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath


def read_one_array(path: Path) -> Iterator[tuple[Any, Any]]:
    jax.config.update("jax_enable_x64", True)  # or 64-bit values would be narrowed
    as_numpy = ocp.RestoreArgs(restore_type=np.ndarray)
    yield ("checkpoint",), ocp.ArrayCheckpointHandler().restore(epath.Path(path), restore_args=as_numpy)
