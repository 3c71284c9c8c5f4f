"""NumPy's .npz from and into torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..exports.files import native, nest_like
from ..exports.from_torch import export_from_torch
from ..runtimes.torch_arrays import distribute_like


def save_torch_npz(directory: Path, tree: Any, live: bool = False) -> None:
    def write(flat: dict[str, Any]) -> None:
        np.savez(directory / "export.npz", **{name: native(tensor.numpy) for name, tensor in flat.items()})

    export_from_torch(directory, tree, live, write)


def load_torch_npz(directory: Path, target: Any) -> Any:
    def place(values: Any, like: Any) -> Any:
        return distribute_like(native(torch.from_numpy, values), like)

    with np.load(directory / "export.npz") as file:
        return nest_like(target, dict(file), place)
