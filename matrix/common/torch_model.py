"""Train a small language model with tied weights, AdamW and a scheduler, under DDP or FSDP2."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

TOKENS = torch.arange(96).reshape(48, 2) * 5 % 13


class Job:
    def __init__(self, seed: int, fsdp: bool = False) -> None:
        torch.manual_seed(seed)
        layers = [torch.nn.Embedding(13, 6), torch.nn.Linear(6, 6), torch.nn.Tanh(), torch.nn.Linear(6, 13, bias=False)]
        layers[3].weight = layers[0].weight
        model = torch.nn.Sequential(*layers)
        if fsdp:
            from torch.distributed.fsdp import fully_shard

            self.model = fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
        else:
            self.model = torch.nn.parallel.DistributedDataParallel(model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01 * seed)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, step_size=3, gamma=0.5)

    def step(self) -> None:
        """The global batch is the same at every world size."""
        tokens = TOKENS[dist.get_rank() :: dist.get_world_size()]
        torch.nn.functional.cross_entropy(self.model(tokens[:, 0]), tokens[:, 1]).backward()
        # This also evens out that gloo in torch 2.8 gives FSDP2 gradients of another scale.
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.05)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        # The scheduler's other entries are settings and internals, which differ between versions.
        scheduler = {"last_epoch": self.scheduler.state_dict()["last_epoch"]}
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])

    def snapshot(self) -> dict[str, Any]:
        """Return copies of the live state, whole on every rank."""

        def whole(tensor: Any) -> Any:
            return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach().clone()

        named_tensors = dict(self.model.named_parameters(remove_duplicate=False))
        return {
            "model": {name: whole(parameter) for name, parameter in named_tensors.items()},
            "optimizer": {
                name: {k: whole(v) for k, v in self.optimizer.state[p].items()} for name, p in named_tensors.items()
            },
            "learning_rate": self.optimizer.param_groups[0]["lr"],
            "epoch": self.scheduler.last_epoch,
        }

    def now_and_next(self) -> dict[str, Any]:
        state = self.snapshot()
        self.step()
        return {"state": state, "next_step": self.snapshot()}


def trained_job(fsdp: bool = False) -> Job:
    job = Job(1, fsdp)
    job.step()
    job.step()
    return job
