"""Move one model between Flax and torch through safetensors. Its output must stay the same.

The file has torch's names and layout. `forget` names a kernel to leave untransposed, as a slip would.
"""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

REQUIRES = ["safetensors.numpy"]
# Both compute in float32, in different orders.
TOLERANCE = {"output": (1e-4, 1e-5)}
TOKENS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])


def this_side() -> Any:
    if importlib.util.find_spec("flax"):
        import model_flax

        return model_flax
    import model_torch

    return model_torch


def save(directory: Path) -> Any:
    from safetensors.numpy import save_file

    weights, output = this_side().export(TOKENS)
    save_file({name: np.ascontiguousarray(array) for name, array in weights.items()}, directory / "model.safetensors")
    return {"output": output}


def load(directory: Path, forget: str = "") -> Any:
    from safetensors.numpy import load_file

    weights = load_file(directory / "model.safetensors")
    if forget:
        weights[forget] = weights[forget].T
    return {"output": this_side().run(weights, TOKENS)}
