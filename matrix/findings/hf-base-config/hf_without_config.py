"""Resume the Trainer from a folder without config.json, once from_pretrained has built the model from it."""

import tempfile
from pathlib import Path
from typing import Any

import hf_architectures
import hf_comparing

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.AutoConfig"]
SETUP = None
TOLERANCE = hf_comparing.TOLERANCE
STEPS = 3


def save(directory: Path, model: str) -> Any:
    return hf_architectures.save(directory, model, STEPS)


@hf_architectures.as_a_plain_process()
def load(directory: Path, model: str) -> Any:
    _, blank = hf_comparing.read_config(model, checkpoint := directory / f"checkpoint-{STEPS}")
    built, _ = hf_comparing.from_pretrained(model, checkpoint)
    (checkpoint / "config.json").unlink()
    trainer = hf_architectures.trainer_of(built, Path(tempfile.gettempdir()), STEPS)
    return hf_architectures.observe(trainer, blank, "continuation", built, str(checkpoint))
