"""Train a tiny random Llama with Hugging Face's Trainer, which writes its own checkpoint and resumes from it."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import extract_model_from_parallel
from resuming import NEXT_STEP, VOCABULARY, WIDTH, no_checkpoint_involved
from torch_watching import EpochWatcher, Watcher, compiled, without_layer
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments
from transformers.optimization import get_linear_schedule_with_warmup

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
TOLERANCE = NEXT_STEP
WORLD, BATCH, SAMPLES = int(os.environ["WORLD_SIZE"]), 12, 96
# A sample's first two tokens spell its number.
TEXTS = [torch.tensor([n // VOCABULARY, n, n * n // 7, n * 5 // 3]) % VOCABULARY for n in range(SAMPLES)]
DATA = [{"input_ids": text, "labels": text} for text in TEXTS]


@dataclass(frozen=True)
class Settings:
    epochs: int = 0  # those that are over before the save
    device_batch: int = 0  # without one, the ranks share BATCH
    whole_epoch: bool = False  # report the rest of the epoch's samples, in place of the next step
    numpy_rate: bool = False  # as a sweep over np.logspace gives it
    order: str = ""  # model-init, own-optimizer or loaded-first
    in_place: bool = False  # how it is compiled
    # These two name the side that has it: save or load.
    compiled: str = ""
    extra_layer: str = ""

    def saves_at(self, steps: int) -> int:
        return steps + self.epochs * SAMPLES // (self.device_batch or BATCH)


USUAL = Settings()


class Watching(TrainerCallback):
    """It reads from the Trainer itself: 4.49 gives a callback no optimizer, and with `model_init` a discarded model."""

    def __init__(self, watcher: Watcher, trainer: Any) -> None:
        self.watcher, self.trainer = watcher, trainer

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        optimizer, epoch = self.trainer.optimizer, self.trainer.lr_scheduler.last_epoch
        self.watcher.state(self.trainer.model, optimizer, steps=state.global_step, schedule=epoch)

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.global_step:
            self.on_save(args, state, control, **parts)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.watcher.after_step(self.trainer.model)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.watcher.after_epoch()


def tiny_llama(layers: int = 1) -> Any:
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": layers, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, tie_word_embeddings=True, **sizes))


def build_model(how: Settings, checkpoint: Any) -> Any:
    side = "load" if checkpoint else "save"
    layers = 2 if how.extra_layer == side else 1
    if checkpoint and how.order == "loaded-first":
        model = LlamaForCausalLM.from_pretrained(checkpoint, num_hidden_layers=layers)
    else:
        model = tiny_llama(layers)
    if how.compiled == side:
        model.model.layers[0] = compiled(model.model.layers[0], how.in_place)
        with no_checkpoint_involved():  # accelerate 1.10 cannot unwrap such a model, which every Trainer asks of it
            extract_model_from_parallel(model)
    return model


def build_trainer(how: Settings, build: Callable[[], Any], arguments: Any) -> Any:
    if how.order == "model-init":
        return Trainer(model_init=build, args=arguments, train_dataset=DATA)
    model, optimizer, schedule = build(), None, None
    if how.order == "own-optimizer":
        optimizer = torch.optim.AdamW(model.parameters(), arguments.learning_rate, eps=arguments.adam_epsilon)
        schedule = get_linear_schedule_with_warmup(optimizer, 0, arguments.max_steps)
    return Trainer(model=model, args=arguments, train_dataset=DATA, optimizers=(optimizer, schedule))


def run(
    seed: int,
    output: Path,
    steps: int,
    upto: str,
    device: str,
    checkpoint: Any = None,
    adapt: Callable[[Any], Any] = lambda model: model,
    how: Settings = USUAL,
    callbacks: Sequence[Any] = (),
    **options: Any,
) -> Any:
    """Train or resume the model that `adapt` makes of the Llama. The `options` are for `TrainingArguments`."""
    # Left alone, accelerate calls a rank's device "cpu:0", which torch.load does not know. A GPU has no such trouble.
    if device:
        os.environ["ACCELERATE_TORCH_DEVICE"] = device
    watcher = EpochWatcher(upto) if how.whole_epoch else Watcher(upto)

    def build() -> Any:
        with torch.random.fork_rng([]):  # Trainer has set its own seed before it calls a `model_init`
            torch.manual_seed(seed)
            model = build_model(how, checkpoint)
            embedding = model.model.embed_tokens
            embedding.register_forward_pre_hook(lambda _, t: watcher.batch(t[0][:, 0] * VOCABULARY + t[0][:, 1]))
            return adapt(model)

    arguments = TrainingArguments(
        str(output),
        per_device_train_batch_size=how.device_batch or BATCH // WORLD,
        learning_rate=np.float64(0.01) if how.numpy_rate else 0.01,
        adam_epsilon=1e-4,  # or gradients near zero would turn rounding into whole steps
        max_steps=48 if how.whole_epoch else 24,
        save_steps=steps,
        use_cpu=True,
        ddp_backend="gloo" if WORLD > 1 else None,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    trainer = build_trainer(how, build, arguments)
    for callback in (*callbacks, Watching(watcher, trainer)):
        trainer.add_callback(callback)
    with watcher.until_done():
        trainer.train(resume_from_checkpoint=checkpoint)
    return without_layer(watcher.found, "model.layers.1.") if how.extra_layer else watcher.found


def save(directory: Path, steps: int = 3, device: str = "cpu", **settings: Any) -> Any:
    how = Settings(**settings)
    return run(1, directory, how.saves_at(steps), "continuation", device, how=how)


def load(directory: Path, steps: int = 3, upto: str = "continuation", device: str = "cpu", **settings: Any) -> Any:
    how = Settings(**settings)
    checkpoint = str(directory / f"checkpoint-{how.saves_at(steps)}")
    if upto != "weights":
        return run(2, Path(tempfile.gettempdir()), how.saves_at(steps), upto, device, checkpoint, how=how)
    watcher = Watcher(upto)
    watcher.weights(LlamaForCausalLM.from_pretrained(checkpoint))
    return watcher.found
