"""Train with MMEngine's Runner, which saves and resumes by itself. Give OUTPUT [CHECKPOINT]."""

import sys
from typing import Optional

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import TensorDataset


class Classifier(BaseModel):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor, mode: str) -> dict[str, torch.Tensor]:
        return {"loss": nn.functional.cross_entropy(self.layers(inputs), labels)}


def main(output: str, checkpoint: Optional[str] = None) -> None:
    Runner(
        model=Classifier(),
        work_dir=output,
        train_dataloader={
            "dataset": TensorDataset(torch.randn(256, 8), torch.randint(4, (256,))),
            "batch_size": 8,
            "sampler": {"type": "InfiniteSampler", "shuffle": True},
            "collate_fn": {"type": "default_collate"},
        },
        optim_wrapper={"optimizer": {"type": "AdamW"}},
        param_scheduler={"type": "ExponentialLR", "gamma": 0.9, "by_epoch": False},
        train_cfg={"by_epoch": False, "max_iters": 20},
        default_hooks={"checkpoint": {"type": "CheckpointHook", "interval": 4, "by_epoch": False}},
        log_processor={"by_epoch": False},
        randomness={"seed": 0},
        load_from=checkpoint,
        resume=checkpoint is not None,
    ).train()


if __name__ == "__main__":
    main(*sys.argv[1:])
