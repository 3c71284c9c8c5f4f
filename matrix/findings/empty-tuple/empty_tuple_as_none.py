"""In a copy of the checkpoint, record each empty tuple as Orbax before 0.7 did. The target gives it its type back."""

from pathlib import Path
from typing import Any

import linen_trainer

REQUIRES = ["flax.linen", "flax.jax_utils", "optax"]
save, TOLERANCE = linen_trainer.save, linen_trainer.TOLERANCE


def load(directory: Path, wrap: str) -> Any:
    for file in directory.rglob("_METADATA"):
        file.write_text(file.read_text().replace('"value_type": "Tuple"', '"value_type": "None"'))
    return linen_trainer.load(directory, wrap=wrap)
