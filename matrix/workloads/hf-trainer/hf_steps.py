"""Let Hugging Face's Trainer keep only its newest checkpoint, and resume from the last one that it finds."""

import tempfile
from pathlib import Path
from typing import Any

import stepping  # noqa: F401  It widens the model, and so comes before the trainer.
from hf_sealing import SealEachCheckpoint, newest_sealed
from hf_trainer import run
from transformers.trainer_utils import get_last_checkpoint

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
SHARES_RANKS = True


def save(directory: Path, step: int, sealed: bool = False, **options: Any) -> Any:
    keeping = {"callbacks": [SealEachCheckpoint()]} if sealed else {"save_total_limit": 1}
    return run(1, directory, step, "continuation", "cpu", **keeping, **options)


def load(directory: Path, sealed: bool = False, **options: Any) -> Any:
    # `resume_from_checkpoint=True` does the same, but the resumed job would then write into the directory.
    if not (last := (newest_sealed if sealed else get_last_checkpoint)(directory)):
        raise ValueError(f"No valid checkpoint found in {directory}")
    with tempfile.TemporaryDirectory() as output:
        return run(2, Path(output), 1, "continuation", "cpu", last, **options)
