"""Seed each step from its number, and choose a loader whose order or position survives a resume."""

import tempfile
from pathlib import Path
from typing import Any

import lightning
import lightning_trainer
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

REQUIRES = ["lightning", "torchdata.stateful_dataloader"]
TOLERANCE = lightning_trainer.TOLERANCE


class SeedEachStep(lightning.Callback):
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        torch.manual_seed(trainer.global_step)


def shuffled_by_epoch(samples: range, batch: int) -> Any:
    return torch.utils.data.DataLoader(samples, batch, sampler=torch.utils.data.DistributedSampler(samples))


LOADERS = {"shuffled": lightning_trainer.shuffled_loader, "by-epoch": shuffled_by_epoch, "stateful": StatefulDataLoader}


def run(seed: int, output: Path, checkpoint: Any, mid_epoch: bool, loader: str) -> Any:
    how = lightning_trainer.Settings(mid_epoch)
    return lightning_trainer.run(seed, output, 3, "continuation", how, checkpoint, [SeedEachStep()], LOADERS[loader])


def save(directory: Path, mid_epoch: bool = False, loader: str = "shuffled") -> Any:
    return run(1, directory, None, mid_epoch, loader)


def load(directory: Path, mid_epoch: bool = False, loader: str = "shuffled") -> Any:
    return run(2, Path(tempfile.gettempdir()), directory / "model.ckpt", mid_epoch, loader)
