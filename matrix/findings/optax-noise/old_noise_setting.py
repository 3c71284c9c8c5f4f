"""Store jax_threefry_partitionable beside the checkpoint, and set it again before the job is built."""

import json
from pathlib import Path
from typing import Any

import jax
import linen_trainer

REQUIRES = ["flax.linen", "flax.jax_utils", "optax"]
TOLERANCE = linen_trainer.TOLERANCE


def save(directory: Path, **how: Any) -> Any:
    found = linen_trainer.save(directory, **how)
    (directory / "partitionable.json").write_text(json.dumps(jax.config.jax_threefry_partitionable))
    return found


def load(directory: Path, **how: Any) -> Any:
    jax.config.update("jax_threefry_partitionable", json.loads((directory / "partitionable.json").read_text()))
    return linen_trainer.load(directory, **how)
