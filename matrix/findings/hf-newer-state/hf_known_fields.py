"""In a copy of the checkpoint, take the entries out of trainer_state.json that this TrainerState does not have."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import hf_trainer
from transformers import TrainerState

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
TOLERANCE = hf_trainer.TOLERANCE
save = hf_trainer.save


def load(directory: Path) -> Any:
    file, known = directory / "checkpoint-3/trainer_state.json", {f.name for f in dataclasses.fields(TrainerState)}
    file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key in known}))
    return hf_trainer.load(directory)
