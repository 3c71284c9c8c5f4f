"""Let Hugging Face's Trainer keep only its newest checkpoint, and resume from the last one that it finds."""

import tempfile
from pathlib import Path
from typing import Any

import stepping
from hf_trainer import run
from transformers.trainer_utils import get_last_checkpoint

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
SHARES_RANKS = True


def save(directory: Path, step: int, sealed: bool = False, **options: Any) -> Any:
    with stepping.saving_into(directory, step, sealed) as folder:
        return run(1, folder, step, "continuation", "cpu", save_total_limit=1, **options)


def load(directory: Path, sealed: bool = False, **options: Any) -> Any:
    # `resume_from_checkpoint=True` does the same, but the resumed job would then write into the directory.
    if not (last := get_last_checkpoint(stepping.loading_from(directory, sealed))):
        raise ValueError(f"No valid checkpoint found in {directory}")
    with tempfile.TemporaryDirectory() as output:
        return run(2, Path(output), 1, "continuation", "cpu", last, **options)
