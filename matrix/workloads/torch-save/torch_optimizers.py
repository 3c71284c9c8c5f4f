"""List the optimisers and schedules of this torch, and build any of them from its signature."""

import functools
import inspect
import itertools
import unittest
from typing import Any

import torch
from resuming import STEPS, arguments_for
from torch.optim import lr_scheduler, swa_utils

RATE = 0.01
OPTIONS: dict[str, dict[str, Any]] = {
    "": {},
    "stateful": {"momentum": 0.9, "amsgrad": True, "centered": True, "t0": 1, "max_iter": 2},
    "tensor-lr": {"foreach": False},
}
# With these, a schedule has moved when the job is saved, and moves again in the next step.
SCHEDULE_ARGUMENTS = {
    **dict.fromkeys(("T_max", "total_steps", "step_size_up"), 12),
    **dict.fromkeys(("step_size", "T_0"), 2),
    **dict.fromkeys(("gamma", "factor"), 0.5),
    **dict.fromkeys(("base_lr", "swa_lr"), RATE / 2),
    "max_lr": 2 * RATE,
    "total_iters": STEPS + 1,
    "milestones": [2, STEPS + 1],
    "T_mult": 3,
    "patience": 0,
    "lr_lambda": lambda step: (step + 1) / 12,
}
INNER_SCHEDULES = ("LinearLR", "CosineAnnealingLR", "ExponentialLR")


def _subclasses(base: type, *modules: Any) -> dict[str, Any]:
    public = {name: each for module in modules for name, each in vars(module).items() if not name.startswith("_")}
    return {name: each for name, each in public.items() if inspect.isclass(each) and base in each.__mro__[1:]}


def optimizers() -> dict[str, Any]:
    return _subclasses(torch.optim.Optimizer, torch.optim)


def schedules() -> dict[str, Any]:
    base = lr_scheduler.StepLR.__bases__[0]  # it has been public, as LRScheduler, since torch 2.0
    return _subclasses(base, lr_scheduler, swa_utils)


def _member(members: dict[str, Any], name: str) -> Any:
    if name not in members:
        raise unittest.SkipTest(f"torch {torch.__version__} has no {name}")
    return members[name]


def build_optimizer(name: str, groups: Any, options: str = "") -> Any:
    kind = _member(optimizers(), name)
    rate = torch.tensor(RATE) if options == "tensor-lr" else RATE
    return kind(**arguments_for(kind, {"params": groups, "lr": rate, **OPTIONS[options]}))


def needs_closure(optimizer: Any) -> bool:
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")  # torch 2.0 hides an optional one
    return closure is not None and closure.default is closure.empty


@functools.cache
def demands(name: str) -> tuple[bool, bool]:
    """Find out by trial whether an optimiser takes only matrices, and whether it takes only sparse gradients."""
    errors = []
    for only_matrices, only_sparse in itertools.product((False, True), repeat=2):
        parameter = torch.ones((2, 2) if only_matrices else 2, requires_grad=True)
        parameter.grad = parameter.detach().to_sparse() if only_sparse else torch.ones_like(parameter)
        try:
            build_optimizer(name, [parameter]).step(lambda: 1.0)
        except (ValueError, RuntimeError) as error:
            errors.append(error)
        else:
            return only_matrices, only_sparse
    raise errors[0]


def build_schedule(name: str, optimizer: Any, last_epoch: int = -1) -> Any:
    kind = _member(schedules(), name)
    has_momentum = not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
    known = {**SCHEDULE_ARGUMENTS, "optimizer": optimizer, "last_epoch": last_epoch, "cycle_momentum": has_momentum}
    if "schedulers" in inspect.signature(kind).parameters:
        known["schedulers"] = [build_schedule(inner, optimizer) for inner in INNER_SCHEDULES]
    return kind(**arguments_for(kind, known))


def step_schedule(schedule: Any) -> None:
    """A schedule that watches a metric gets one that never improves."""
    schedule.step(**arguments_for(schedule.step, {"metrics": 1.0}))


def numbers_of(schedule: Any) -> dict[str, Any]:
    """Return the public numbers of a schedule, and those of the schedules within it."""
    found = {key: each for key, each in vars(schedule).items() if key[0] != "_" and isinstance(each, (int, float))}
    for index, inner in enumerate(getattr(schedule, "_schedulers", ())):
        found.update({f"{index}.{key}": each for key, each in numbers_of(inner).items()})
    return found


@functools.cache
def counters_of(name: str) -> list[str]:
    """Name the numbers that change as a schedule runs. One that stands still is refused, since it would always pass."""
    optimizer = build_optimizer("SGD", [torch.ones(1)])
    schedule, rates = build_schedule(name, optimizer), []
    start = numbers_of(schedule)
    for _ in range(STEPS + 1):
        optimizer.step()
        step_schedule(schedule)
        rates.append(optimizer.param_groups[0]["lr"])
    if rates[-2] in (RATE, rates[-1]):
        raise unittest.SkipTest(f"no rule gives {name} arguments with which it is moving at step {STEPS}")
    return sorted(key for key, each in numbers_of(schedule).items() if each != start.get(key))
