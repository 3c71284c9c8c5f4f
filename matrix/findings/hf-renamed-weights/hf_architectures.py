"""Resume Hugging Face's Trainer with a model whose weights have other names in its files than in memory.

`model` is "mixtral" or "llava". Versions name and divide the tensors differently, so their values are compared as one
sorted list, and the output and the next step show whether each is in its place.
"""

import tempfile
from pathlib import Path
from typing import Any, Optional

import torch
import transformers
from transformers import Trainer, TrainerCallback, TrainingArguments

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.MixtralConfig", "transformers.LlavaConfig"]
TOLERANCE = {"next_output": (1e-4, 1e-5), "next_step": (1e-4, 1e-5)}
SIZES = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {"vocab_size": 16, "num_key_value_heads": 2, **SIZES}
TOKENS = torch.tensor([3, 1, 4, 1, 5, 9, 2, 6])
# The first label is masked, because versions disagree on whether to count it.
DATA = [{"input_ids": TOKENS, "labels": torch.cat([torch.tensor([-100]), TOKENS[1:]])}] * 8
STEPS = 2


def build(model: str, seed: int) -> Any:
    torch.manual_seed(seed)
    if model == "mixtral":
        return transformers.MixtralForCausalLM(transformers.MixtralConfig(num_local_experts=2, **TEXT))
    vision = transformers.CLIPVisionConfig(image_size=4, patch_size=2, **SIZES)
    parts = {"vision_config": vision, "text_config": transformers.LlamaConfig(**TEXT)}
    return transformers.LlavaForConditionalGeneration(transformers.LlavaConfig(image_token_index=15, **parts))


def sorted_values(model: Any) -> Any:
    return torch.cat([each.detach().flatten() for each in model.parameters()]).sort().values


class Observer(TrainerCallback):
    def __init__(self) -> None:
        self.found: dict[str, Any] = {}

    def on_step_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        if state.global_step == STEPS:
            self.found.update(weights=sorted_values(model), next_output=model(TOKENS[None]).logits.detach())

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.found["next_step"] = sorted_values(model)


def train(model: Any, output: str, checkpoint: Optional[str] = None) -> Any:
    optimizer = {"learning_rate": 0.01, "adam_epsilon": 1e-4, "optim": "adamw_torch"}
    arguments = TrainingArguments(
        output, max_steps=STEPS + 1, save_steps=STEPS, use_cpu=True, report_to=[], disable_tqdm=True, **optimizer
    )
    observer = Observer()
    Trainer(model=model, args=arguments, train_dataset=DATA, callbacks=[observer]).train(checkpoint)
    return observer.found


def save(directory: Path, model: str, from_pretrained: bool = False) -> Any:
    return train(build(model, 1), str(directory))


def load(directory: Path, model: str, from_pretrained: bool = False) -> Any:
    checkpoint, fresh = str(directory / f"checkpoint-{STEPS}"), build(model, 2)
    # from_pretrained converts the names. The Trainer's own load then finds none of those, and leaves them alone.
    return train(type(fresh).from_pretrained(checkpoint) if from_pretrained else fresh, tempfile.mkdtemp(), checkpoint)
