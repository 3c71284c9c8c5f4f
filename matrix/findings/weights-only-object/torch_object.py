"""Save the program's arguments beside the weights, as many trainers do, and load the file with torch.load."""

import argparse
from pathlib import Path
from typing import Any

import torch

SHARES_RANKS = True


def observed(state: dict[str, Any]) -> Any:
    return {"weights": state["weights"], "arguments": vars(state["arguments"])}


def save(directory: Path, trusted: bool = False) -> Any:
    state = {"weights": torch.arange(3.0), "arguments": argparse.Namespace(rate=0.01)}
    torch.save(state, directory / "state.pt")
    return observed(state)


def load(directory: Path, trusted: bool = False) -> Any:
    file = directory / "state.pt"
    return observed(torch.load(file, weights_only=False) if trusted else torch.load(file))
