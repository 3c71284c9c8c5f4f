"""Build the models, optimisers, schedules and kinds of parallelism that the torch trainer chooses from."""

import dataclasses
import functools
from typing import Any

import torch
import torch.distributed as dist
from resuming import VOCABULARY, WIDTH, start_values
from torch import nn
from torch_optimizers import build_optimizer, demands


@dataclasses.dataclass(frozen=True)
class Settings:
    tied: bool = False
    frozen: str = ""  # from the "start", or "mid-run"
    unused: bool = False
    buffers: bool = False
    weight_norm: bool = False
    precision: str = "float32"
    wrapper: str = ""
    extra: bool = False  # a layer that only one side has
    optimizer: str = "AdamW"
    options: str = ""  # a key of OPTIONS in torch_optimizers.py
    groups: str = "one"
    ema: bool = False
    schedule: str = ""
    resume: str = ""  # how the job that loads departs from the usual order
    parallel: str = "ddp"
    saving: str = "dcp"
    variant: str = ""  # an option of the saver in torch_saving.py
    trusted: bool = False  # whether torch.load may run code
    draw: bool = False


class Model(nn.Module):
    def __init__(self, how: Settings, seed: int) -> None:
        super().__init__()
        self.embed, self.body = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, WIDTH, bias=not how.buffers)
        self.norm = nn.BatchNorm1d(WIDTH) if how.buffers else nn.Identity()
        self.extra = nn.Linear(WIDTH, VOCABULARY, bias=False) if how.extra else None
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        if how.unused:
            self.spare = nn.Linear(WIDTH, WIDTH, bias=False)
        if how.tied:
            self.head.weight = self.embed.weight
        for name, parameter in self.named_parameters():
            # What is left out of the checkpoint on purpose comes from the same pretrained model on both sides.
            pretrained = how.variant == "ignore-frozen" and name.startswith("body")
            parameter.data.copy_(torch.from_numpy(start_values(parameter.shape, 0 if pretrained else seed)))
        if how.weight_norm:
            nn.utils.parametrizations.weight_norm(self.body)
        if how.precision == "bfloat16":
            self.bfloat16()

    def forward(self, tokens: Any) -> Any:
        hidden = self.norm(self.body(self.embed(tokens))).tanh()
        if self.extra is None:
            return self.head(hidden)
        # The extra layer is trained but adds zero, so the others take the same step with it as without it.
        extra = self.extra(hidden.detach())
        return self.head(hidden) + (extra - extra.detach())


@functools.cache
def mesh_of(*names: str) -> Any:
    """The second dimension has two ranks, where the world size allows."""
    from torch.distributed.device_mesh import init_device_mesh

    world = dist.get_world_size()
    inner = 2 - world % 2
    return init_device_mesh("cpu", (world,) if len(names) == 1 else (world // inner, inner), mesh_dim_names=names)


def in_parallel(model: Any, how: Settings) -> Any:
    parallel = how.parallel
    if parallel == "sharded":  # before torch 2.7, FSDP2 needs CUDA
        parallel = "fsdp" if torch.__version__ >= (2, 7) else "tensor" if dist.get_world_size() > 1 else "ddp"
    if parallel == "ddp":
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=how.unused or bool(how.frozen))
    if "tensor" in parallel:
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        mesh = mesh_of("tensor") if parallel == "tensor" else mesh_of("data", "tensor")["tensor"]
        parallelize_module(model, mesh, {"body": ColwiseParallel(), "head": RowwiseParallel()})
    if parallel != "tensor":
        from torch.distributed.fsdp import fully_shard

        names = {"fsdp": ("data",), "hybrid": ("replicas", "data"), "fsdp-tensor": ("data", "tensor")}[parallel]
        fully_shard(model, mesh=mesh_of(*names)["data"] if "tensor" in names else mesh_of(*names))
    return model


def make_optimizer(model: Any, how: Settings) -> Any:
    only_matrices, _ = demands(how.optimizer)
    parameters = [each for each in model.parameters() if each.requires_grad and (each.ndim == 2 or not only_matrices)]
    if how.resume == "reordered":  # as after moving a layer's definition; these two have one shape
        swapped = {model.embed.weight: model.head.weight, model.head.weight: model.embed.weight}
        parameters = [swapped.get(each, each) for each in parameters]
    groups: list[Any] = [{"params": parameters}]
    if how.groups == "two":
        matrices = [each for each in parameters if each.ndim > 1]
        groups = [
            {"params": matrices},
            {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0, "lr": 0.02},
        ]
    if how.groups == "empty":  # as when a model has none of the parameters that a filter looks for
        groups.append({"params": [], "weight_decay": 0.0})
    return build_optimizer(how.optimizer, groups, how.options)


def whole(value: Any) -> Any:
    if isinstance(value, list):
        return [whole(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    return (value.full_tensor() if hasattr(value, "full_tensor") else value).detach().clone()
