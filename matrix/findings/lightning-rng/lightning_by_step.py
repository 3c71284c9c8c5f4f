"""Seed each step from its number, and use a loader whose position Lightning saves with the checkpoint."""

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


def cures(mid_epoch: bool) -> dict[str, Any]:
    loader = {"make_loader": StatefulDataLoader} if mid_epoch else {}
    return {"callbacks": [SeedEachStep()], **loader}


def save(directory: Path, mid_epoch: bool = False) -> Any:
    how = lightning_trainer.Settings(mid_epoch)
    return lightning_trainer.run(1, directory, 3, "continuation", how, **cures(mid_epoch))


def load(directory: Path, mid_epoch: bool = False) -> Any:
    output, checkpoint = Path(tempfile.gettempdir()), directory / "model.ckpt"
    how = lightning_trainer.Settings(mid_epoch)
    return lightning_trainer.run(2, output, 3, "continuation", how, checkpoint, **cures(mid_epoch))
