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
        moments = {f"{name}.{key}": each.clone() for name in states for key, each in states[name].items()}
        rates = [group["lr"] for group in optimizer.param_groups]
        self.found["training"] = {"optimizer": moments, "rates": rates, **counters}
        if self.upto == "training":
            raise SeenEnoughError

    def batch(self, samples: Any) -> None:
        """Record the samples and a random draw before a step. Every rank draws, as its dropout would."""
        draw = torch.rand(4)
        if self.found:
            gathered: list[Any] = [None] * dist.get_world_size()
            dist.all_gather_object(gathered, samples.tolist())
            self.found.update(next_draw=draw, next_samples=str(sorted(each for part in gathered for each in part)))

    def after_step(self, model: Any) -> None:
        if "next_samples" in self.found:
            self.found["next_step"] = copies(model)
            raise SeenEnoughError


def copies(model: Any) -> dict[str, Any]:
    return {name: tensor.detach().clone() for name, tensor in model.named_parameters(remove_duplicate=False)}
