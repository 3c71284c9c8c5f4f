"""An Orbax checkpoint, whose arrays go through NumPy so that they need no devices."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from ..spooled import Spooled
from .spools import Spools

BATCH_BYTES = 1 << 26


class InBatches(ocp.type_handlers.NumpyHandler):
    """Orbax's own handler copies every array before it writes the first."""

    async def serialize(self, values: Sequence[Any], infos: Sequence[Any], args: Sequence[Any]) -> list[Any]:
        start = size = 0
        for stop, value in enumerate(values, 1):
            size += value.nbytes
            if size >= BATCH_BYTES or stop == len(values):
                for commit in await super().serialize(values[start:stop], infos[start:stop], args[start:stop]):
                    commit.result()
                start, size = stop, 0
        return []

    def typestr(self) -> str:
        return "np.ndarray"


def write(spools: Spools, target: Path) -> None:
    ocp.type_handlers.register_type_handler(np.ndarray, InBatches(), override=True)
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(target, tree_for_orbax(spools))


def tree_for_orbax(spools: Spools) -> Any:
    def make(source: Spooled) -> Any:
        if source["form"] != "random key":
            return spools.value(source)
        data = spools.value({**source, "form": "numpy", "dtype": "uint32"})
        return jax.random.wrap_key_data(jax.numpy.asarray(data), impl=source["dtype"])

    return spools.tree(make)
