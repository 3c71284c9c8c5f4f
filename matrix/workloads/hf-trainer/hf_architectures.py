"""Stop and resume Hugging Face's Trainer with any model that transformers registers, shrunk to a tiny size."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Optional
from unittest import mock

import hf_comparing
import hf_models
import numpy as np
import torch
from hf_comparing import trainable
from resuming import no_checkpoint_involved
from torch_watching import SeenEnoughError
from transformers import Trainer, TrainerCallback, TrainingArguments

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.AutoConfig"]
SETUP = None
SHARES_RANKS = True
TOLERANCE = hf_comparing.TOLERANCE
DIAGNOSIS: dict[str, str] = {}


class AnyModelTrainer(Trainer):
    def compute_loss(self, model: Any, *_: Any, **__: Any) -> Any:
        """The penalty gives each weight a gradient, even one that our input does not reach."""
        loss = (hf_models.logits(model) - 0.5).tanh().square().mean()
        return loss + 1e-3 * sum(each.square().sum() for each in trainable(model).values())

    def training_step(self, *arguments: Any, **options: Any) -> Any:
        with no_checkpoint_involved():  # the optimiser's step is not part of this
            return super().training_step(*arguments, **options)


class Observer(TrainerCallback):
    """Record each part at the checkpoint or just after the resume, and end the run one step later."""

    def __init__(self, trainer: Any, blank: Any, upto: str, saved_weights: Any) -> None:
        self.trainer, self.blank, self.upto, self.saved_weights = trainer, blank, upto, saved_weights
        self.found: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step:
            self.on_save(args, state, control)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        model, optimizer = self.trainer.model, self.trainer.optimizer
        states = [optimizer.state.get(each, {}) for each in trainable(model).values()]
        moments = {key: flat(each[key] for each in states if each) for key in ("exp_avg", "exp_avg_sq")}
        # In the order of the saved weights' values, each moment must stand at its own weight, whatever that is called.
        saved = dict(self.saved_weights.named_parameters(remove_duplicate=False))
        weights = flat(saved[name] for name in trainable(model))
        is_aligned = len(weights) == len(moments["exp_avg"])
        self.order = np.lexsort((moments["exp_avg"], weights) if is_aligned else (weights,))
        self.found["weights"] = hf_comparing.values_of(model, self.blank)
        self.found["training"] = {
            "sorted": {key: np.sort(each) for key, each in moments.items()},
            "placed": {key: each[self.order] if is_aligned else each for key, each in moments.items()},
            "rates": [group["lr"] for group in optimizer.param_groups],
            "steps": sorted({state.global_step, *(int(each["step"]) for each in states if each)}),
        }
        if self.upto == "training":
            raise SeenEnoughError
        self.found["next_output"] = hf_comparing.output_of(model)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.found:
            self.found["next_step"] = flat(trainable(self.trainer.model).values())[self.order]
            raise SeenEnoughError


def flat(tensors: Any) -> Any:
    return torch.cat([torch.zeros(0), *(each.detach().flatten() for each in tensors)]).numpy()


def trainer_of(model: Any, output: Path, steps: int) -> Any:
    arguments = TrainingArguments(
        str(output),
        per_device_train_batch_size=1,
        learning_rate=0.01,
        adam_epsilon=1e-4,  # or gradients near zero would turn rounding into whole steps
        optim="adamw_torch",
        max_steps=8,
        save_steps=steps,
        use_cpu=True,
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
    )
    with no_checkpoint_involved():
        return AnyModelTrainer(model=model, args=arguments, train_dataset=[{"row": n} for n in range(8)])


def observe(trainer: Any, blank: Any, upto: str, saved_weights: Any, checkpoint: Optional[str] = None) -> Any:
    trainer.add_callback(observer := Observer(trainer, blank, upto, saved_weights))
    with contextlib.suppress(SeenEnoughError):
        trainer.train(resume_from_checkpoint=checkpoint)
    return observer.found


@contextlib.contextmanager
def as_a_plain_process() -> Iterator[None]:
    """Hide the launcher's variables, from which the Trainer would conclude that it is to use DDP."""
    with mock.patch.dict(os.environ):
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            del os.environ[name]
        yield


@as_a_plain_process()
def save(directory: Path, model: str, steps: int = 3, from_pretrained: bool = False) -> Any:
    config = hf_models.tiny_config(model)
    hf_comparing.write_full_size_config(model, directory)
    built, blank = hf_comparing.new_model(model, config, 1), hf_models.build(model, config, 0)
    found = observe(trainer_of(built, directory, steps), blank, "continuation", built)
    hf_comparing.check_finite(found["next_output"])
    hf_comparing.check_finite(torch.from_numpy(found["next_step"]))
    return found


@as_a_plain_process()
def load(directory: Path, model: str, steps: int = 3, upto: str = "continuation", from_pretrained: bool = False) -> Any:
    checkpoint = directory / f"checkpoint-{steps}"
    config, blank = hf_comparing.read_config(model, checkpoint)
    built = converted = hf_comparing.new_model(model, config, 2)
    if loss := hf_comparing.describe_renaming(built, checkpoint):
        with contextlib.suppress(RuntimeError, ValueError):  # whether from_pretrained works is a workload of its own
            converted, report = hf_comparing.from_pretrained(model, checkpoint)
            loss = hf_comparing.describe_missing(report) or loss
    DIAGNOSIS.update(hf_comparing.diagnose(loss, checkpoint))
    DIAGNOSIS["training/placed/*"] = loss or "the optimiser's state lies at other weights"
    # The workaround: the Trainer's own load then finds none of the converted names, and leaves those weights alone.
    trainer = trainer_of(converted if from_pretrained else built, Path(tempfile.gettempdir()), steps)
    if upto != "weights":
        return observe(trainer, blank, upto, converted, str(checkpoint))
    trainer._load_from_checkpoint(str(checkpoint))  # the first thing that a resume does
    return {"weights": hf_comparing.values_of(trainer.model, blank)}
