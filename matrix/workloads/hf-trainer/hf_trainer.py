"""Train a tiny random Llama with Hugging Face's Trainer, which writes its own checkpoint and resumes from it."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from resuming import NEXT_STEP, VOCABULARY, WIDTH
from torch_watching import Watcher
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
TOLERANCE = NEXT_STEP
WORLD, BATCH, SAMPLES = int(os.environ["WORLD_SIZE"]), 12, 96
# A sample's first two tokens spell its number.
TEXTS = [torch.tensor([n // VOCABULARY, n, n * n // 7, n * 5 // 3]) % VOCABULARY for n in range(SAMPLES)]
DATA = [{"input_ids": text, "labels": text} for text in TEXTS]


class Watching(TrainerCallback):
    def __init__(self, watcher: Watcher, trainer: Any) -> None:
        self.watcher, self.trainer = watcher, trainer

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        optimizer, epoch = self.trainer.optimizer, self.trainer.lr_scheduler.last_epoch  # 4.49 gives a callback neither
        self.watcher.state(parts["model"], optimizer, steps=state.global_step, schedule=epoch)

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.global_step:
            self.on_save(args, state, control, **parts)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.watcher.after_step(parts["model"])


def tiny_llama() -> Any:
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, tie_word_embeddings=True, **sizes))


def run(
    seed: int,
    output: Path,
    steps: int,
    upto: str,
    device: str,
    checkpoint: Any = None,
    adapt: Callable[[Any], Any] = lambda model: model,
    **options: Any,
) -> Any:
    """Train or resume the model that `adapt` makes of the Llama. The `options` are for `TrainingArguments`."""
    # Left alone, accelerate calls a rank's device "cpu:0", which torch.load does not know. A GPU has no such trouble.
    if device:
        os.environ["ACCELERATE_TORCH_DEVICE"] = device
    torch.manual_seed(seed)
    model, watcher = tiny_llama(), Watcher(upto)
    model.model.embed_tokens.register_forward_pre_hook(lambda _, t: watcher.batch(t[0][:, 0] * VOCABULARY + t[0][:, 1]))
    arguments = TrainingArguments(
        str(output),
        per_device_train_batch_size=BATCH // WORLD,
        learning_rate=0.01,
        adam_epsilon=1e-4,  # or gradients near zero would turn rounding into whole steps
        max_steps=24,
        save_steps=steps,
        use_cpu=True,
        ddp_backend="gloo" if WORLD > 1 else None,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(model=adapt(model), args=arguments, train_dataset=DATA)
    trainer.add_callback(Watching(watcher, trainer))
    with watcher.until_done():
        trainer.train(resume_from_checkpoint=checkpoint)
    return watcher.found


def save(directory: Path, steps: int = 3, epochs: int = 0, device: str = "cpu") -> Any:
    return run(1, directory, steps + epochs * SAMPLES // BATCH, "continuation", device)


def load(directory: Path, steps: int = 3, epochs: int = 0, upto: str = "continuation", device: str = "cpu") -> Any:
    steps += epochs * SAMPLES // BATCH
    checkpoint = str(directory / f"checkpoint-{steps}")
    if upto != "weights":
        return run(2, Path(tempfile.gettempdir()), steps, upto, device, checkpoint)
    watcher = Watcher(upto)
    watcher.weights(LlamaForCausalLM.from_pretrained(checkpoint))
    return watcher.found
