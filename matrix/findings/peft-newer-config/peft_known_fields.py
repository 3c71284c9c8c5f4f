"""Load an adapter of a later PEFT, after removing the entries of its configuration that this one does not know."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import peft_trainer
from peft import LoraConfig

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM", "peft"]


def save(directory: Path, known_only: bool) -> Any:
    return {"weights": peft_trainer.save(directory)["weights"]}


def load(directory: Path, known_only: bool) -> Any:
    if known_only:
        [file] = directory.glob("*/adapter_config.json")
        known = {field.name for field in dataclasses.fields(LoraConfig)}
        file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key in known}))
    return peft_trainer.load(directory, upto="weights", from_pretrained=True)
