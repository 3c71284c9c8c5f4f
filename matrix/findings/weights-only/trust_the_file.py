"""For a file that you wrote yourself, turn weights_only off. Unpickling someone else's file can run their code."""

from pathlib import Path
from typing import Any

import numpy as np
import torch


def save(directory: Path, cure: bool = True) -> Any:
    state = {"weight": torch.arange(3.0), "best_loss": np.float32(0.25)}
    torch.save(state, directory / "state.pt")
    return state


def load(directory: Path, cure: bool = True) -> Any:
    if not cure:
        return torch.load(directory / "state.pt", weights_only=True)
    return torch.load(directory / "state.pt", weights_only=False)
