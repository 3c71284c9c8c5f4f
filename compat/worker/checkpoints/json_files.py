"""Read and write the JSON files of a checkpoint."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .leaves import leaves_of
from .spool import MappedSpools


def read_json(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from leaves_of(json.loads(path.read_bytes()))


def write_json(spools: MappedSpools, target: Path) -> None:
    target.write_text(json.dumps(spools.tree(spools.value)))


def ask_trainer(path: Path) -> Iterator[tuple[Any, Any]]:
    """Have Hugging Face's Trainer read a step's trainer_state.json, as it does first on a resume."""
    from transformers.trainer_callback import TrainerState

    yield ("global_step",), TrainerState.load_from_json(str(path)).global_step
