"""Fine-tune a tiny Llama with PEFT's LoRA under the Trainer, whose checkpoint then holds the adapters alone."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from hf_trainer import run, tiny_llama
from peft import LoraConfig, PeftModel, get_peft_model
from resuming import NEXT_STEP, start_values
from torch_watching import copies

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM", "peft"]
TOLERANCE = NEXT_STEP
os.environ["HF_HUB_OFFLINE"] = "1"  # or PEFT would ask the Hub about the base model at each save


def pretrained(model: Any) -> Any:
    """Give the base model the same weights in every job and version, since no checkpoint holds them."""
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(start_values(parameter.shape, sum(name.encode())) - 0.2))
        parameter.data += name.endswith("norm.weight")
    return model


def with_new_adapters(model: Any, adapters: str = "default", whole_modules: bool = False) -> Any:
    """Add an adapter for each of the names. The first is trained, and the others stay as the seed made them."""

    def config() -> Any:
        saved = ["lm_head", "input_layernorm"] if whole_modules else None
        return LoraConfig(r=2, target_modules=["q_proj", "v_proj"], modules_to_save=saved, task_type="CAUSAL_LM")

    first, *others = adapters.split(",")
    model = get_peft_model(pretrained(model), config(), first)
    for name in others:
        model.add_adapter(name, config())
    model.set_adapter(first)
    return model


def with_saved_adapters(model: Any, checkpoint: Path, adapters: str = "default", whole_modules: bool = False) -> Any:
    """Add the adapters as the checkpoint's own adapter_config.json describes them."""
    first, *others = adapters.split(",")
    model = PeftModel.from_pretrained(pretrained(model), folder_of(first, checkpoint), first, is_trainable=True)
    for name in others:
        model.load_adapter(folder_of(name, checkpoint), name)
    model.set_adapter(first)
    return model


def folder_of(adapter: str, checkpoint: Path) -> str:
    return str(checkpoint if adapter == "default" else checkpoint / adapter)


def save(directory: Path, steps: int = 3, **how: Any) -> Any:
    return run(1, directory, steps, "continuation", "cpu", adapt=functools.partial(with_new_adapters, **how))


def load(directory: Path, steps: int = 3, upto: str = "continuation", from_pretrained: bool = False, **how: Any) -> Any:
    checkpoint = directory / f"checkpoint-{steps}"

    def adapt(model: Any) -> Any:
        return with_saved_adapters(model, checkpoint, **how) if from_pretrained else with_new_adapters(model, **how)

    if upto != "weights":
        return run(2, Path(tempfile.gettempdir()), steps, upto, "cpu", str(checkpoint), adapt=adapt)
    torch.manual_seed(2)
    model = adapt(tiny_llama())
    for name in list(model.peft_config):
        model.load_adapter(folder_of(name, checkpoint), name)
    return {"weights": copies(model)}
