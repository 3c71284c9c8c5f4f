"""safetensors from and into JAX, as one file or as several with an index."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import safetensors.flax
import safetensors.numpy

from ..exports.files import nest_like, read_safetensors, write_safetensors
from ..exports.from_jax import export_from_jax, put_like


def save_jax_safetensors(directory: Path, tree: Any, index: bool = False, live: bool = False) -> None:
    def write(flat: dict[str, Any]) -> None:
        write_safetensors(safetensors.numpy.save_file, flat, directory / "export", index)

    export_from_jax(directory, tree, live, write)


def load_jax_safetensors(directory: Path, target: Any) -> Any:
    return nest_like(target, read_safetensors(safetensors.flax.load_file, directory / "export"), put_like)
