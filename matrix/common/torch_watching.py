"""Watch a training loop that a library owns, through its callbacks."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist


class SeenEnoughError(Exception):
    pass


class Watcher:
    """A watcher records each part up to `upto`, and then ends the loop."""

    def __init__(self, upto: str) -> None:
        self.upto = upto
        self.found: dict[str, Any] = {}

    @contextlib.contextmanager
    def until_done(self) -> Iterator[None]:
        with contextlib.suppress(SeenEnoughError):
            yield

    def weights(self, model: Any) -> None:
        self.found["weights"] = copies(model)

    def state(self, model: Any, optimizer: Any, **counters: int) -> None:
        """Record the weights and the training state, at the checkpoint or just after the resume."""
        self.weights(model)
        states = {name: optimizer.state.get(parameter, {}) for name, parameter in model.named_parameters()}
        states = {uncompiled(name): state for name, state in states.items()}
        moments = {f"{name}.{key}": each.clone() for name in states for key, each in states[name].items()}
        rates = [group["lr"] for group in optimizer.param_groups]
        self.found["training"] = {"optimizer": moments, "rates": rates, **counters}
        if self.upto == "training":
            raise SeenEnoughError

    def batch(self, samples: Any) -> None:
        """Record the samples and a random draw before a step. Every rank draws, as its dropout would."""
        draw = torch.rand(4)
        if self.found:
            self.found.update(next_draw=draw, next_samples=str(on_all_ranks(samples.tolist())))

    def after_step(self, model: Any) -> None:
        if "next_samples" in self.found:
            self.found["next_step"] = copies(model)
            raise SeenEnoughError

    def after_epoch(self) -> None:
        pass


class EpochWatcher(Watcher):
    """If the global batch changes, so does the next step. But the rest of the epoch must hold the same samples."""

    def __init__(self, upto: str) -> None:
        super().__init__(upto)
        self.samples: list[int] = []

    def state(self, model: Any, optimizer: Any, **counters: int) -> None:
        if not self.found:
            super().state(model, optimizer, **counters)

    def batch(self, samples: Any) -> None:
        self.samples += samples.tolist() if self.found else []

    def after_epoch(self) -> None:
        if self.samples:
            seen = on_all_ranks(self.samples)
            self.found["next_rest_of_epoch"] = f"{len(seen)} samples: {seen}"
            raise SeenEnoughError


def on_all_ranks(samples: list[int]) -> list[int]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, samples)
    return sorted(each for part in gathered for each in part)


def every_parameter(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield a tied parameter under each of its names, which `named_parameters` cannot do before torch 2.0."""
    for prefix, module in model.named_modules(remove_duplicate=False):
        yield from module.named_parameters(prefix, recurse=False)


def copies(model: Any) -> dict[str, Any]:
    return {uncompiled(name): tensor.detach().clone() for name, tensor in every_parameter(model)}


def compiled(module: Any, in_place: bool) -> Any:
    """A checkpoint sees only whether the module is wrapped. So it still runs eagerly, to save time."""
    if in_place:
        module.compile()
    else:
        module = torch.compile(module)
    torch._dynamo.config.disable = True
    return module


def uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


def without_layer(found: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Leave out a layer that only one side has, and the next step, which it changes."""

    def others(named: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in named.items() if not name.startswith(prefix)}

    kept = {key: each for key, each in found.items() if key != "next_step"}
    kept["weights"] = others(found["weights"])
    if "training" in found:
        kept["training"] = {**found["training"], "optimizer": others(found["training"]["optimizer"])}
    return kept
