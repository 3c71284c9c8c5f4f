"""The scenario of kept-torch/. Its state holds each kind of value that a later record describes in another way."""

import dataclasses
import enum

import torch

Phase = enum.Enum("Phase", {"WARM_UP": (0, 100)})


@dataclasses.dataclass(frozen=True)
class Shard:
    number: int


def build(tensors):
    return {
        **tensors,
        "head": tensors["embed"],
        "frozen": torch.nn.Parameter(tensors["embed"].clone(), requires_grad=False),
        "seen": {1, "a", (2, 3), Shard(4), Phase.WARM_UP},
        "by_shard": {Shard(1): 0.5, (0, "x"): None, 7: b"\xff"},
        "phase": Phase.WARM_UP,
    }


def save(directory):
    tensors = {"embed": torch.arange(4.0), "sparse": torch.eye(3).to_sparse()}
    torch.save(tensors, directory / "state.pt")
    return {**build(tensors), "large": torch.zeros(16_400)}


def load(directory, scale=1):
    tensors = torch.load(directory / "state.pt")
    return {**build({name: scale * tensor for name, tensor in tensors.items()}), "large": torch.zeros(16_400)}
