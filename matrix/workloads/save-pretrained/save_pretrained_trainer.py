"""Hand a model of transformers on through save_pretrained and from_pretrained, as one does through a model hub."""

import os
import tempfile
from pathlib import Path
from typing import Any

import hf_comparing
import hf_models

REQUIRES = ["transformers.PreTrainedModel", "transformers.AutoConfig"]
SHARES_RANKS = True
TOLERANCE = hf_comparing.TOLERANCE
DIAGNOSIS: dict[str, str] = {}
USUAL = "gpt2.GPT2LMHeadModel"


def describe(model: Any, blank: Any) -> dict[str, Any]:
    return {"weights": hf_comparing.values_of(model, blank), "next_output": hf_comparing.output_of(model)}


def save(directory: Path, model: str = USUAL, steps: int = 3) -> Any:
    config = hf_models.tiny_config(model)
    built = hf_comparing.new_model(model, config, steps)
    hf_models.logits(built.train())  # this moves its batch statistics
    found = describe(built, hf_models.build(model, config, 0))
    hf_comparing.check_finite(found["next_output"])
    with tempfile.TemporaryDirectory() as elsewhere:  # some releases write on every rank, and some wait for all
        folder = directory if os.environ["RANK"] == "0" else Path(elsewhere)
        hf_comparing.write_full_size_config(model, folder)
        built.save_pretrained(str(folder / "model"))
    return found


def load(directory: Path, model: str = USUAL, steps: int = 3) -> Any:
    _, blank = hf_comparing.read_config(model, checkpoint := directory / "model")
    loaded, report = hf_comparing.from_pretrained(model, checkpoint)
    loss = hf_comparing.describe_missing(report) or hf_comparing.describe_replacing(loaded, checkpoint)
    DIAGNOSIS.update(hf_comparing.diagnose(loss, checkpoint))
    return describe(loaded, blank)
