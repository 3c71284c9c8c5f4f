"""Save through Lightning's ModelCheckpoint with `save_last`. A step is an epoch, and a job resumes from last.ckpt."""

from pathlib import Path
from typing import Any, Optional

import lightning
import stepping  # noqa: F401  It widens the model, and so comes before the trainer.
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning_sealing import SealedCheckpoint, newest_sealed
from lightning_trainer import BATCH, DEVICES, WORLD, Model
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


def fit(epochs: int, saving: Any, resumed: Optional[Path]) -> Any:
    """With no callback that saves, it only resumes."""
    torch.manual_seed(1 if saving else 2)
    watcher = Watcher("training")
    trainer = lightning.Trainer(
        **DEVICES,
        plugins=[LightningEnvironment()],
        max_epochs=epochs,
        callbacks=[Reporting(watcher), *([saving] if saving else [])],
        enable_checkpointing=bool(saving),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with watcher.until_done():
        trainer.fit(Model(), torch.utils.data.DataLoader(range(BATCH), BATCH // WORLD), ckpt_path=resumed)
    return watcher.found


def last_in(directory: Path, sealed: bool) -> Path:
    return newest_sealed(directory) if sealed else directory / "last.ckpt"


def save(directory: Path, step: int, sealed: bool = False) -> Any:
    saving = SealedCheckpoint(directory) if sealed else ModelCheckpoint(directory, save_last=True)
    return fit(step, saving, last_in(directory, sealed) if step > 1 else None)


def load(directory: Path, sealed: bool = False) -> Any:
    return fit(100, None, last_in(directory, sealed))
