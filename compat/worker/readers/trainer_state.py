"""Ask Hugging Face's Trainer whether it takes a step's trainer_state.json, which it reads first on a resume."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers.trainer_callback import TrainerState


def ask_trainer(path: Path) -> Iterator[tuple[Any, Any]]:
    yield ("global_step",), TrainerState.load_from_json(str(path)).global_step
