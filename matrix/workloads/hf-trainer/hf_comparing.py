"""Describe any model of transformers so that two releases can be compared, although they name its weights differently.

The values of all weights are reported as one sorted list. The model's output shows whether each is in its place.
"""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import SkipTest

import hf_models
import torch
import transformers
from resuming import no_checkpoint_involved
from safetensors.torch import load_file

TOLERANCE = {"next_output": (1e-3, 1e-4), "next_step": (1e-4, 1e-5)}
NOISE = 0.4  # the width; with less, a setting such as rope_theta would hardly show in the output
OTHER_SIZES = "this release reads other sizes from our shrunk config"
FULL_SIZE, WEIGHTS = "full-size", "model.safetensors"


def new_model(member: str, config: Any, seed: int) -> Any:
    """Build a model in which no trainable value is the same for two seeds, so that none is right by chance."""
    model = hf_models.build(member, config, seed)
    for parameter in trainable(model).values():
        parameter.data += (torch.rand_like(parameter) - 0.5) * NOISE
    return model


def trainable(model: Any) -> dict[str, Any]:
    return {name: each for name, each in model.named_parameters() if each.requires_grad}


def values_of(model: Any, blank: Any) -> Any:
    """Return the distinct values of the weights. What a `blank` model has too is a constant, and need not be stored."""
    constants = blank.state_dict()

    def is_constant(name: str, tensor: Any) -> bool:
        other = constants.get(name)
        return other is not None and other.shape == tensor.shape and torch.allclose(other.float(), tensor.float())

    tensors = [each.flatten().float() for name, each in model.state_dict().items() if not is_constant(name, each)]
    return {"distinct_values": torch.cat([torch.zeros(0), *tensors]).unique()}


def output_of(model: Any) -> Any:
    was_training = model.training
    with torch.no_grad():
        output = hf_models.logits(model.eval())
    model.train(was_training)
    return output


def check_finite(output: Any) -> None:
    with no_checkpoint_involved():
        if not output.isfinite().all():
            raise ValueError("its output is not finite with our random weights")


def write_full_size_config(member: str, directory: Path) -> None:
    """Store the configuration as the library gives it, so that a load can tell whether our shrinking is to blame."""
    with contextlib.suppress(Exception):
        hf_models.default_config(member).save_pretrained(str(directory / FULL_SIZE))


def read_config(member: str, checkpoint: Path) -> tuple[Any, Any]:
    """Return the checkpoint's configuration and a blank model. An error counts only if the full size has one too."""
    hf_models.model_class(member)
    try:
        config = _stored_config(member, checkpoint)
        blank = hf_models.build(member, config, 0)
        output_of(blank)
    except Exception as error:
        if _refuses_full_size(member, checkpoint.parent / FULL_SIZE):
            raise RuntimeError("this release does not build the model from the saved config.json") from error
        raise SkipTest(f"this release does not take our shrunk config: {hf_models.reason_of(error)}") from None
    stored = load_file(str(checkpoint / WEIGHTS))
    if any(name in stored and stored[name].numel() != each.numel() for name, each in blank.state_dict().items()):
        raise SkipTest(OTHER_SIZES)
    return config, blank


def _stored_config(member: str, folder: Path) -> Any:
    """A few classes save a type that AutoConfig does not know. Their own from_pretrained does without it."""
    is_known = json.loads((folder / "config.json").read_bytes())["model_type"] in transformers.CONFIG_MAPPING
    reader = transformers.AutoConfig if is_known else hf_models.model_class(member).config_class
    return reader.from_pretrained(str(folder))


def _refuses_full_size(member: str, folder: Path) -> bool:
    def builds(read: Any) -> bool:
        try:
            with torch.device("meta"):
                hf_models.model_class(member)(read())
        except Exception:
            return False
        return True

    saved, own = lambda: _stored_config(member, folder), lambda: hf_models.default_config(member)
    return (folder / "config.json").exists() and not builds(saved) and builds(own)


def from_pretrained(member: str, checkpoint: Path) -> tuple[Any, dict[str, Any]]:
    """Return the model, and what the library says was missing or left over."""
    load = hf_models.model_class(member).from_pretrained
    try:
        model, report = load(str(checkpoint), output_loading_info=True, attn_implementation="eager")
    except RuntimeError as error:
        if "size mismatch" in str(error) or "ignore_mismatched_sizes" in str(error):
            raise SkipTest(OTHER_SIZES) from None
        raise
    return model, report


def describe_renaming(model: Any, checkpoint: Path) -> str:
    """Say how the files differ from the model, if they do not hold all its trainable weights under the same names."""
    stored, own = load_file(str(checkpoint / WEIGHTS)), model.state_dict()
    filled = {own[name].data_ptr() for name in own if name in stored}
    absent = [each for each in trainable(model).values() if each.data_ptr() not in filled]
    spare = Counter(each.numel() for name, each in stored.items() if name not in own)
    if not absent:
        return ""
    is_renamed = not Counter(each.numel() for each in absent) - spare
    return "the files hold weights under other names" if is_renamed else "the files hold weights in other pieces"


def describe_missing(report: dict[str, Any]) -> str:
    """Say what even from_pretrained could not match between the files and the model."""
    if report["missing_keys"]:
        return "from_pretrained finds no values for some weights"
    return "from_pretrained finds no place for some weights" if report["unexpected_keys"] else ""


def describe_replacing(model: Any, checkpoint: Path) -> str:
    """Say what stands in place of stored values, where the names agree and the library reports nothing."""
    stored, own = load_file(str(checkpoint / WEIGHTS)), model.state_dict()
    replaced = [own[name] for name, each in stored.items() if name in own and not own[name].equal(each)]
    holders = Counter(each.data_ptr() for each in own.values())
    if not replaced or any(holders[each.data_ptr()] == 1 for each in replaced):
        return ""
    is_zeroed = not any(each.any() for each in replaced)
    return (
        "from_pretrained sets a tied bias to zero"
        if is_zeroed
        else "from_pretrained ties weights that were saved apart"
    )


def diagnose(loss: str, checkpoint: Path) -> dict[str, str]:
    """Give the cause of a difference at each path, where all that comes before it is the same."""
    has_setting = b'"rope_parameters": {' in (checkpoint / "config.json").read_bytes()
    is_ignored = has_setting and transformers.__version__.startswith("4.")
    output = "this release does not read rope_parameters" if is_ignored else "the same weights give another output"
    return {"weights/*": loss, "next_output": loss or output, "next_step": "the same state takes another step"}
