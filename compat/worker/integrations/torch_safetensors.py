"""safetensors from and into torch, as one file or as several with an index."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import safetensors.torch

from ..exports.files import nest_like, read_safetensors, write_safetensors
from ..exports.from_torch import export_from_torch
from ..runtimes.torch_arrays import distribute_like


def save_torch_safetensors(directory: Path, tree: Any, index: bool = False, live: bool = False) -> None:
    def write(flat: dict[str, Any]) -> None:
        write_safetensors(safetensors.torch.save_file, flat, directory / "export", index)

    export_from_torch(directory, tree, live, write)


def load_torch_safetensors(directory: Path, target: Any) -> Any:
    return nest_like(target, read_safetensors(safetensors.torch.load_file, directory / "export"), distribute_like)
