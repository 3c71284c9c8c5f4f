"""Load what save_pretrained wrote with from_pretrained, and then mend what that loses."""

import json
from pathlib import Path
from typing import Any

import hf_comparing
import hf_models
import save_pretrained_trainer
from safetensors.torch import load_file

REQUIRES = ["transformers.PreTrainedModel", "transformers.AutoConfig"]
SHARES_RANKS = True
TOLERANCE, DIAGNOSIS = hf_comparing.TOLERANCE, save_pretrained_trainer.DIAGNOSIS


def save(directory: Path, model: str, mend: str = "") -> Any:
    return save_pretrained_trainer.save(directory, model)


def load(directory: Path, model: str, mend: str = "") -> Any:
    folder = directory / "model"
    if not mend:
        return save_pretrained_trainer.load(directory, model)
    if mend == "rope":
        theta = json.loads((folder / "config.json").read_bytes())["rope_parameters"]["rope_theta"]
        loaded = hf_models.model_class(model).from_pretrained(folder, rope_theta=theta)
    else:
        loaded = hf_models.model_class(model).from_pretrained(folder)
        loaded.load_state_dict(load_file(folder / "model.safetensors"), strict=False)
    return save_pretrained_trainer.describe(loaded, hf_comparing.read_config(model, folder)[1])
