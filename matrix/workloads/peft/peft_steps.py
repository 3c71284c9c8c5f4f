"""Let the Trainer keep only its newest checkpoint of a LoRA, and resume from the last one that it finds."""

from pathlib import Path
from typing import Any

import hf_steps
from peft_trainer import with_new_adapters

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM", "peft"]
SHARES_RANKS = True


def save(directory: Path, step: int, sealed: bool = False) -> Any:
    return hf_steps.save(directory, step, sealed, adapt=with_new_adapters)


def load(directory: Path, sealed: bool = False) -> Any:
    return hf_steps.load(directory, sealed, adapt=with_new_adapters)
