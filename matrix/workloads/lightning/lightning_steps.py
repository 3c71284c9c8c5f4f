"""Save through Lightning's ModelCheckpoint with `save_last`. A step is an epoch, and a job resumes from last.ckpt."""

from pathlib import Path
from typing import Any, Optional

import lightning
import stepping
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning_trainer import BATCH, WORLD, Model
from torch_watching import Watcher

REQUIRES = ["lightning"]
SHARES_RANKS = True


class Reporting(lightning.Callback):
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def on_train_start(self, trainer: Any, model: Any) -> None:
        if not trainer.checkpoint_callback:
            self.on_train_end(trainer, model)

    def on_train_end(self, trainer: Any, model: Any) -> None:
        self.watcher.state(model, trainer.optimizers[0], steps=trainer.global_step)


def fit(epochs: int, output: Optional[Path], resumed: Optional[Path]) -> Any:
    """With no output, it only resumes."""
    torch.manual_seed(1 if output else 2)
    watcher = Watcher("training")
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=WORLD,
        strategy="ddp" if WORLD > 1 else "auto",
        plugins=[LightningEnvironment()],
        max_epochs=epochs,
        callbacks=[Reporting(watcher), *([ModelCheckpoint(output, save_last=True)] if output else [])],
        enable_checkpointing=bool(output),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with watcher.until_done():
        trainer.fit(Model(), torch.utils.data.DataLoader(range(BATCH), BATCH // WORLD), ckpt_path=resumed)
    return watcher.found


def save(directory: Path, step: int, sealed: bool = False) -> Any:
    resumed = stepping.loading_from(directory, sealed) / "last.ckpt" if step > 1 else None
    with stepping.saving_into(directory, step, sealed) as folder:
        return fit(step, folder, resumed)


def load(directory: Path, sealed: bool = False) -> Any:
    return fit(100, None, stepping.loading_from(directory, sealed) / "last.ckpt")
