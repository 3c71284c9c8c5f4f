"""Allow the classes of NumPy's random state, under the names that NumPy 1 and NumPy 2 give them."""

from pathlib import Path
from typing import Any

import hf_trainer
import numpy as np
import torch

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
TOLERANCE = hf_trainer.TOLERANCE
save = hf_trainer.save


def load(directory: Path) -> Any:
    rebuild = np.empty(0).__reduce__()[0]
    names = [(rebuild, f"numpy.{module}.multiarray._reconstruct") for module in ("core", "_core")]
    torch.serialization.add_safe_globals([*names, np.ndarray, np.dtype, type(np.dtype("uint32"))])
    return hf_trainer.load(directory)
