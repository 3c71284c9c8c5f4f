"""NumPy's .npz from and into JAX."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..exports.files import nest_like
from ..exports.from_jax import export_from_jax, put_like


def save_jax_npz(directory: Path, tree: Any, live: bool = False) -> None:
    export_from_jax(directory, tree, live, lambda flat: np.savez(directory / "export.npz", **flat))


def load_jax_npz(directory: Path, target: Any) -> Any:
    with np.load(directory / "export.npz") as file:
        return nest_like(target, dict(file), put_like)
