"""Allow the classes of a NumPy number, under the names that NumPy 1 and NumPy 2 give them."""

from pathlib import Path
from typing import Any

import hf_trainer
import numpy as np
import torch

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
TOLERANCE = hf_trainer.TOLERANCE


def save(directory: Path) -> Any:
    return hf_trainer.save(directory, numpy_rate=True)


def load(directory: Path) -> Any:
    rebuild = np.float64().__reduce__()[0]
    names = [(rebuild, f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")]
    torch.serialization.add_safe_globals([*names, np.dtype, type(np.dtype("float64"))])
    return hf_trainer.load(directory, numpy_rate=True)
