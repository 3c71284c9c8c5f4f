"""Train with a plain torch loop. `Settings` in torch_parts.py lists all that can be chosen."""

from pathlib import Path
from typing import Any

import resuming
import torch
import torch.distributed as dist
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch_optimizers import build_schedule, counters_of, demands, needs_closure, numbers_of, step_schedule
from torch_parts import Model, Settings, in_parallel, make_optimizer, whole
from torch_saving import SAVERS
from torch_watching import every_parameter

REQUIRES = ["torch>=1.13"]
SHARES_RANKS = True
# Versions add other settings, with defaults that change nothing.
HYPERPARAMETERS = ("lr", "betas", "momentum", "weight_decay")
LATE_SCHEDULE = ("schedule-after-load", "last-epoch")
# With these values of `resume`, the job that loads has other settings than the one that saved.
CHANGES: dict[str, dict[str, Any]] = {
    "compiled": {"wrapper": "compile"},
    "uncompiled": {"wrapper": ""},
    "gained-layer": {"extra": True},
    "lost-layer": {"extra": False},
}


class Job(resuming.Job):
    def __init__(self, seed: int, **settings: Any) -> None:
        torch.manual_seed(seed)
        self.how = how = Settings(**{**settings, **CHANGES.get(settings.get("resume", ""), {})})
        self.model, self.steps = Model(how, seed), 0
        self.ema = torch.optim.swa_utils.AveragedModel(self.model) if how.ema else None
        self.model.body.requires_grad_(how.frozen != "start")
        if how.wrapper == "recompute":
            self.model.body = checkpoint_wrapper(self.model.body)
        if how.resume != "built-after-load":
            self.wrap_and_build()
        if hasattr(torch.amp, "GradScaler"):
            self.scaler = torch.amp.GradScaler("cpu", growth_interval=2, enabled=how.precision == "autocast")
        else:  # before 2.3 there is one for CUDA only
            self.scaler = torch.cuda.amp.GradScaler(enabled=False)
        if how.precision != "float32":
            self.tolerance = resuming.NEXT_STEP_IN_16_BITS

    def wrap_and_build(self) -> None:
        how = self.how
        early = how.resume == "optimizer-before-wrapping" and make_optimizer(self.model, how)
        self.running = self.wrapped = in_parallel(self.model, how)
        if how.frozen == "start":  # tensor parallelism of torch 2.3 makes new parameters, which are all trainable
            self.model.body.requires_grad_(False)
        if how.wrapper == "compile":  # the wrapper is what is saved; the steps run eagerly, to save time
            self.wrapped = torch.compile(self.running)
        self.optimizer = early or make_optimizer(self.model, how)
        self.counters = counters_of(how.schedule) if how.schedule else []
        is_due = how.schedule and how.resume not in LATE_SCHEDULE
        self.schedule: Any = build_schedule(how.schedule, self.optimizer) if is_due else None

    def train(self, steps: int) -> None:
        for _ in range(steps):
            if needs_closure(self.optimizer):
                self.optimizer.step(self.backward)
            else:
                self.backward()
                self.update()
            self.finish_step()

    def backward(self) -> Any:
        self.model.zero_grad()
        tokens = torch.from_numpy(resuming.tokens_at(self.steps))
        # Batch statistics and tensor parallelism need all ranks to see one batch.
        if self.how.parallel in ("ddp", "fsdp", "hybrid") and not self.how.buffers:
            tokens = tokens[dist.get_rank() :: dist.get_world_size()]
        with torch.autocast("cpu", enabled=self.how.precision == "autocast"):
            logits = self.running(tokens[:, 0])
        loss = torch.nn.functional.cross_entropy(logits.float(), tokens[:, 1])
        self.scaler.scale(loss).backward()
        return loss.detach()

    def update(self) -> None:
        self.scaler.unscale_(self.optimizer)
        # Clipping each gradient also evens out that gloo in torch 2.8 gives FSDP2 gradients of another scale.
        for gradient in (each.grad for each in self.model.parameters() if each.grad is not None):
            gradient.mul_(min(1.0, 1e-3 / float(whole(gradient).norm())))
        _, only_sparse = demands(self.how.optimizer)
        for each in self.model.parameters() if only_sparse else ():
            each.grad = None if each.grad is None else each.grad.to_sparse()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def finish_step(self) -> None:
        self.optimizer.zero_grad()
        self.steps += 1
        if self.schedule:
            step_schedule(self.schedule)
        if self.ema:
            self.ema.update_parameters(self.model)
        self.freeze_if_due()

    def freeze_if_due(self) -> None:
        if self.how.frozen == "mid-run":
            self.model.body.requires_grad_(False)

    def others(self) -> dict[str, Any]:
        others = {"schedule": self.schedule, "ema": self.ema, "scaler": self.scaler.is_enabled() and self.scaler}
        return {name: each for name, each in others.items() if each}

    def other_state(self) -> dict[str, Any]:
        state = {name: each.state_dict() for name, each in self.others().items()}
        return {**state, "steps": self.steps, "generator": torch.get_rng_state()}

    def load_other_state(self, state: dict[str, Any]) -> None:
        if self.how.resume == "schedule-after-load":
            self.schedule = build_schedule(self.how.schedule, self.optimizer)
        for name, each in self.others().items():
            each.load_state_dict(state[name])
        self.steps = state["steps"]
        if self.how.resume == "last-epoch":  # in place of the schedule's state
            self.schedule = build_schedule(self.how.schedule, self.optimizer, self.steps - 1)
        torch.set_rng_state(state["generator"])

    def write(self, directory: Path) -> None:
        SAVERS[self.how.saving](self).write(directory)

    def read(self, directory: Path, weights_only: bool) -> None:
        self.freeze_if_due()
        SAVERS[self.how.saving](self, weights_only).read(directory)

    def named_tensors(self) -> dict[str, Any]:
        tensors = [*every_parameter(self.model), *self.model.named_buffers()]
        shared = [(name, tensor) for name, tensor in tensors if not name.startswith("extra.")]
        return {name.replace("_checkpoint_wrapped_module.", ""): tensor for name, tensor in shared}

    def weights(self) -> Any:
        copies = {name: whole(tensor) for name, tensor in self.named_tensors().items()}
        return {**copies, "is_tied": self.model.head.weight is self.model.embed.weight}

    def training(self) -> Any:
        states = {name: self.optimizer.state.get(tensor, {}) for name, tensor in self.named_tensors().items()}
        moments = {f"{name}.{key}": each for name in states for key, each in sorted(states[name].items())}
        return {
            "optimizer": {name: whole(each) for name, each in moments.items() if each is not None},
            "groups": [
                {key: whole(g[key]) for key in HYPERPARAMETERS if key in g} for g in self.optimizer.param_groups
            ],
            "steps": self.steps,
            "schedule": {key: numbers_of(self.schedule).get(key) for key in self.counters},
            "scale": self.scaler.get_scale(),
            "ema": self.ema and {name: whole(tensor) for name, tensor in self.ema.state_dict().items()},
        }

    def next_inputs(self) -> dict[str, Any]:
        return {
            "next_samples": resuming.tokens_at(self.steps),
            **({"next_draw": torch.rand(4)} if self.how.draw else {}),
        }

    def observe(self, upto: str) -> dict[str, Any]:
        found = super().observe(upto)
        if upto == "continuation":
            found["next_step"]["rates"] = [float(group["lr"]) for group in self.optimizer.param_groups]
        return found


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
