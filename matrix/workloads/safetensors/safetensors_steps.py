"""Save weights in one safetensors file, step after step."""

from pathlib import Path
from typing import Any

import stepping
from safetensors_weights import Weights

REQUIRES = ["safetensors"]
SHARES_RANKS = True


def save(directory: Path, step: int, sealed: bool = False) -> Any:
    model = Weights(seed=step)
    with stepping.saving_into(directory, step, sealed) as folder:
        model.write(folder / "model.safetensors")
    return model.weights()


def load(directory: Path, sealed: bool = False) -> Any:
    model = Weights(seed=0)
    model.read(stepping.loading_from(directory, sealed) / "model.safetensors")
    return model.weights()
