"""Tell Orbax where each array belongs. Without a target it looks for the devices that saved."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def sharding() -> Any:
    return jax.sharding.NamedSharding(
        jax.sharding.Mesh(np.array(jax.devices()), ("x",)), jax.sharding.PartitionSpec("x")
    )


def save(directory: Path, cure: bool = True) -> Any:
    state = {"weights": jax.make_array_from_callback((16,), sharding(), np.arange(16, dtype="float32").__getitem__)}
    ocp.PyTreeCheckpointer().save(directory / "state", state)
    return state


def load(directory: Path, cure: bool = True) -> Any:
    if not cure:
        return ocp.PyTreeCheckpointer().restore(directory / "state")
    target = {"weights": jax.ShapeDtypeStruct((16,), "float32", sharding=sharding())}
    restore_args = ocp.checkpoint_utils.construct_restore_args(target)
    return ocp.PyTreeCheckpointer().restore(directory / "state", item=target, restore_args=restore_args)
