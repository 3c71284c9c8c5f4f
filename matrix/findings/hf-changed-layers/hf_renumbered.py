"""Resume a Llama that has gained a layer, after rewriting the checkpoint's optimizer.pt for it."""

import tempfile
from pathlib import Path
from typing import Any

import hf_trainer
import torch
from renumbering import renumbered
from transformers import Trainer, TrainingArguments

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]


def names_by_group(model: Any) -> list[list[str]]:
    trainer = Trainer(model, TrainingArguments(tempfile.gettempdir(), use_cpu=True, report_to=[]))
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [[names[parameter] for parameter in group["params"]] for group in trainer.create_optimizer().param_groups]


def save(directory: Path) -> Any:
    return hf_trainer.save(directory, extra_layer="load")


def load(directory: Path) -> Any:
    old, new = (names_by_group(hf_trainer.tiny_llama(layers)) for layers in (1, 2))
    [file] = directory.glob("checkpoint-*/optimizer.pt")
    torch.save(renumbered(torch.load(file), old, new), file)
    return hf_trainer.load(directory, extra_layer="load")
