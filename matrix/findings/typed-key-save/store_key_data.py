"""Save the data of a typed PRNG key, and wrap it again after the load."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp


def save(directory: Path, cure: bool = True) -> Any:
    key = jax.random.key(42)
    stored = jax.device_get(jax.random.key_data(key)) if cure else key
    ocp.PyTreeCheckpointer().save(directory / "state", {"key": stored})
    return key


def load(directory: Path, cure: bool = True) -> Any:
    data = ocp.PyTreeCheckpointer().restore(directory / "state")["key"]
    return jax.random.wrap_key_data(jax.numpy.asarray(data))
