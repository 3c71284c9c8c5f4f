"""The same generator state must give the same numbers after a resume."""

from pathlib import Path
from typing import Any

import torch


def observed() -> Any:
    state = torch.get_rng_state()
    draws = {"uniform": torch.rand(2), "order": torch.randperm(8), "large_integers": torch.randint(1 << 30, (2,))}
    return {"state": state, "next_draw": draws}


def save(directory: Path) -> Any:
    torch.manual_seed(1)
    torch.save(torch.get_rng_state(), directory / "rng.pt")
    return observed()


def load(directory: Path) -> Any:
    torch.set_rng_state(torch.load(directory / "rng.pt", weights_only=True))
    return observed()
