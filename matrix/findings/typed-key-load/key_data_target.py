"""A typed PRNG key is stored as its uint32 data. Ask for that in the target, and wrap it after the load."""

from pathlib import Path
from typing import Any

import jax
from orbax_files import read, write


def save(directory: Path, cure: bool = True) -> Any:
    state = {"key": jax.random.key(42)}
    write(directory, state)
    return state


def load(directory: Path, cure: bool = True) -> Any:
    if not cure:
        return read(directory, {"key": jax.random.key(0)})
    data = read(directory, {"key": jax.random.key_data(jax.random.key(0))})["key"]
    return {"key": jax.random.wrap_key_data(data)}
