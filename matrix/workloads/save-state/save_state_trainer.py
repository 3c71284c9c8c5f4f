"""Train in a loop of one's own under accelerate, and resume with `load_state`, as its examples do."""

import os
from pathlib import Path
from typing import Any

import resuming
import torch
import torch_watching
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import set_seed
from safetensors.torch import load_model

REQUIRES = ["accelerate", "safetensors.torch"]
LAST_STEP = 20


class Counter:
    def __init__(self) -> None:
        self.steps = 0

    def state_dict(self) -> dict[str, int]:
        return {"steps": self.steps}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.steps = state["steps"]


def new_accelerator() -> Any:
    """accelerate keeps its setup for the whole process, and a Trainer may have run in this one before."""
    for name in [each for each in os.environ if each.startswith("ACCELERATE_")]:
        del os.environ[name]
    AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(cpu=True)


def build_model(seed: int, tied: bool) -> Any:
    model = torch.nn.Sequential(
        torch.nn.Embedding(resuming.VOCABULARY, resuming.WIDTH),
        torch.nn.Linear(resuming.WIDTH, resuming.WIDTH),
        torch.nn.Tanh(),
        torch.nn.Linear(resuming.WIDTH, resuming.VOCABULARY),
    )
    if tied:
        model[-1].weight = model[0].weight
    for number, parameter in enumerate(model.parameters()):
        parameter.data.copy_(torch.from_numpy(resuming.start_values(parameter.shape, seed + number)))
    return model


class Job(resuming.Job):
    def __init__(
        self, seed: int, tied: bool = False, compiled: bool = False, safe_serialization: bool = True, draw: bool = False
    ) -> None:
        self.accelerator, self.safe_serialization, self.draw = new_accelerator(), safe_serialization, draw
        set_seed(seed)
        self.model, self.counter = build_model(seed, tied), Counter()
        # With a smaller eps, gradients near zero would turn rounding into whole steps.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01, eps=1e-4)
        # A prepared schedule takes a step for each process, so the examples multiply its length by their number.
        length = LAST_STEP * self.accelerator.num_processes
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 1 - step / length)
        running = torch_watching.compiled(self.model, in_place=False) if compiled else self.model
        self.prepared = self.accelerator.prepare(running, self.optimizer, self.schedule)
        self.accelerator.register_for_checkpointing(self.counter)

    def train(self, steps: int) -> None:
        model, optimizer, schedule = self.prepared
        share = slice(self.accelerator.process_index, None, self.accelerator.num_processes)
        for _ in range(steps):
            inputs, labels = torch.from_numpy(resuming.tokens_at(self.counter.steps)[share]).T
            with self.accelerator.accumulate(model):
                self.accelerator.backward(torch.nn.functional.cross_entropy(model(inputs), labels))
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            self.counter.steps += 1

    def write(self, directory: Path) -> None:
        self.accelerator.save_state(str(directory), safe_serialization=self.safe_serialization)

    def read(self, directory: Path, weights_only: bool) -> None:
        if weights_only:
            load_model(self.model, str(directory / "model.safetensors"))
        else:
            self.accelerator.load_state(str(directory))

    def weights(self) -> Any:
        return torch_watching.copies(self.model)

    def training(self) -> Any:
        states = {name: self.optimizer.state.get(each, {}) for name, each in self.model.named_parameters()}
        return {
            "optimizer": {f"{name}.{key}": each.clone() for name in states for key, each in states[name].items()},
            "rates": [group["lr"] for group in self.optimizer.param_groups],
            "schedule": self.schedule.last_epoch,
            "steps": self.counter.steps,
        }

    def next_inputs(self) -> dict[str, Any]:
        return {"next_draw": torch.rand(4)} if self.draw else {}

    def observe(self, upto: str) -> dict[str, Any]:
        found = super().observe(upto)
        if upto == "continuation":
            found["next_rates"] = [f"{group['lr']:.6g}" for group in self.optimizer.param_groups]
        return found


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
