"""Orbax v1's safetensors layout, which reads a file straight into a sharded target."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..exports.files import flatten, nest_like
from ..failures import require
from .v1 import v1_api


def probe(action: str) -> None:
    require(["orbax.checkpoint.v1.options.CheckpointLayout.SAFETENSORS"])


def load_orbax_safetensors(directory: Path, target: Any) -> Any:
    v1, _, load = v1_api()
    with v1.Context(checkpoint_layout=v1.options.CheckpointLayout.SAFETENSORS):
        flat = load(next((directory / "export").glob("*.safetensors")), flatten(target))
    return nest_like(target, flat, lambda loaded, _: loaded)
