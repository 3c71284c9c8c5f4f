"""Record what a torch optimiser trains: its models' weights and buffers, its own state, and its schedulers."""

from __future__ import annotations

import contextlib
import copy
import gc
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..checkpoints.leaves import leaves_of, path_text
from .recorder import RECORDER
from .trace import Role

# A wrapper puts one of these into the names of the weights, and may be there on one side only.
WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_forward_module|_(fsdp|checkpoint)_wrapped_module)\.")
# These say how an update is computed, or where a schedule began, and not what it does.
NOT_SETTINGS = ("params", "param_names", "initial_lr", "foreach", "fused", "capturable", "differentiable")
FORECAST_STEPS = 2000
# This maps a module's id and the name of one of its buffers to an earlier value.
EarlyBuffers = dict[tuple[int, str], Any]


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def local_part(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor).detach()


def persistent_buffers(model: Any) -> Iterator[tuple[str, tuple[int, str], Any]]:
    """Yield the path, the key in `EarlyBuffers` and the value of each buffer that belongs in a checkpoint."""
    for prefix, module in model.named_modules():
        for name, buffer in module._buffers.items():
            if buffer is not None and name not in module._non_persistent_buffers_set:
                yield f"{prefix}.{name}".lstrip("."), (id(module), name), buffer


def note_sample(optimizer: Any) -> None:
    trained = (local_part(each) for each in parameters_of(optimizer) if each.requires_grad and not each.is_sparse)
    RECORDER.note_sample(trained, torch.numel)


def note_settings(optimizer: Any, label: str, schedulers: list[Any]) -> None:
    for number, group in enumerate(optimizer.param_groups):
        place = f"{label} of group {number}" if len(optimizer.param_groups) > 1 else label
        for key, value in group.items():
            if key not in NOT_SETTINGS and (numbers := _numbers(value)) is not None:
                RECORDER.note("schedule", f"`{key}`{place}", json.dumps(numbers))
    for scheduler in schedulers:
        for key in ("best", "num_bad_epochs", "cooldown_counter"):  # of ReduceLROnPlateau, which cannot be forecast
            if (numbers := _numbers(getattr(scheduler, key, None))) is not None:
                RECORDER.note("schedule", f"`{key}` of the scheduler{label}", json.dumps(numbers))
    if positions := sorted(str(getattr(each, "last_epoch", "")) for each in schedulers):
        RECORDER.note("scheduler", f"the scheduler{label}", " ".join(positions))


def _numbers(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return None if None in (found := [_numbers(each) for each in value]) else found
    return float(value) if isinstance(value, (int, float)) or getattr(value, "shape", None) == () else None


def note_forecast(optimizer: Any, label: str, schedulers: Iterable[Any]) -> None:
    """Step a copy of the schedulers, to show a loss that lies far ahead. The run is stopped right after this."""
    stand_in = object.__new__(torch.optim.Optimizer)
    stand_in.param_groups, stand_in.defaults = list(map(dict, optimizer.param_groups)), optimizer.defaults
    stand_in.step = lambda: None  # type: ignore[assignment,method-assign,misc,unused-ignore]
    rates = []
    with contextlib.suppress(Exception), warnings.catch_warnings():  # a schedule may end, or need a metric
        warnings.simplefilter("ignore")
        copies = [copy.deepcopy(each, {id(each.optimizer): stand_in}) for each in schedulers]
        for _ in range(FORECAST_STEPS if copies else 0):
            for scheduler in copies:
                scheduler.step()
            rates.append(float(stand_in.param_groups[0]["lr"]))
    if rates:
        RECORDER.note("forecast", f"the learning rate{label}", json.dumps(rates))


class WholeState:
    """This records the state of one step. Each optimiser adds its part just before it first changes anything."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[Role, str]] = {}
        self._models: list[Any] = []
        self._recorded: set[tuple[int, int]] = set()

    def record_before(self, optimizer: Any, early: EarlyBuffers, called: Iterable[Any]) -> None:
        for model in self._new_models(optimizer):
            self._record_model(model, early)
        for parameter in parameters_of(optimizer):
            if (id(optimizer), id(parameter)) not in self._recorded:
                self._recorded.add((id(optimizer), id(parameter)))
                role, name = self._name_of(parameter)
                if role == "partition":
                    RECORDER.record("before", role, name, parameter)
                for keys, leaf in leaves_of(optimizer.state.get(parameter) or {}):
                    if keys:
                        RECORDER.record("before", "optimizer", f"`{path_text(keys)}` of {name}", leaf)
        for model in called:
            for path, parameter in model.named_parameters():
                if id(parameter) not in self._names:
                    RECORDER.record("before", "helper", f"{type(model).__name__}.{path} (not trained)", parameter)

    def record_after(self, optimizer: Any) -> None:
        for model in self._new_models(optimizer):
            self._name_model(model)
        for parameter in parameters_of(optimizer):
            RECORDER.record("after", *self._name_of(parameter), parameter)

    def _name_of(self, parameter: Any) -> tuple[Role, str]:
        unnamed = (
            sum(role == "partition" for role, _ in self._names.values()) if id(parameter) not in self._names else 0
        )
        return self._names.setdefault(id(parameter), ("partition", f"parameter {unnamed}"))

    def _new_models(self, optimizer: Any) -> list[Any]:
        """Return the outermost modules that hold its parameters, in the order of those."""
        order = {id(each): n for n, each in enumerate(parameters_of(optimizer)) if id(each) not in self._names}
        if not order:
            return []
        found = []
        for model in all_models():
            if held := [order[id(each)] for each in model.parameters() if id(each) in order]:
                found.append((min(held), -len(held), model))
        models, taken = [], set[int]()
        for *_, model in sorted(found, key=lambda each: each[:2]):
            if (own := order.keys() & map(id, model.parameters())) - taken:
                models.append(model)
                taken |= own
        return models

    def _name_model(self, model: Any) -> str:
        """Name its parameters, and return what begins each name."""
        self._models.append(model)
        prefix = f"model {len(self._models)}: " if self._models[1:] else ""
        for path, parameter in model.named_parameters():
            self._names.setdefault(id(parameter), ("weights", prefix + WRAPPERS.sub("", path)))
        return prefix

    def _record_model(self, model: Any, early: EarlyBuffers) -> None:
        known = set(self._names)
        prefix = self._name_model(model)
        for parameter in model.parameters():
            if id(parameter) not in known:
                RECORDER.record("before", *self._names[id(parameter)], parameter)
        # DDP overwrites the buffers of the other ranks with those of rank 0, before it uses them.
        if not any(_takes_buffers_from_rank_0(module) for module in model.modules()):
            for path, key, buffer in persistent_buffers(model):
                RECORDER.record("before", "weights", prefix + WRAPPERS.sub("", path), early.get(key, buffer))


def all_models() -> list[Any]:
    """Return every module of this process that lies in no other."""
    kinds = _subclasses(torch.nn.Module)
    modules = [each for each in gc.get_objects() if type(each) in kinds and "_modules" in vars(each)]
    inner = {id(child) for module in modules for child in module._modules.values()}
    return [each for each in modules if id(each) not in inner]


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, type.__subclasses__(kind)))


def _takes_buffers_from_rank_0(module: Any) -> bool:
    if not isinstance(module, torch.nn.parallel.DistributedDataParallel):
        return False
    return bool(module.broadcast_buffers) and module.process_group.rank() > 0
