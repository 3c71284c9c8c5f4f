"""Let Lightning's Trainer write a checkpoint at the end of an epoch or within one, and resume from it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from resuming import NEXT_STEP, VOCABULARY, WIDTH
from torch_watching import Watcher

REQUIRES = ["lightning"]
TOLERANCE = NEXT_STEP
WORLD, BATCH = int(os.environ["WORLD_SIZE"]), 12


class Model(lightning.LightningModule):
    def __init__(self, rate: float = 0.01) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.embed, self.head = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, VOCABULARY)

    def training_step(self, samples: Any) -> Any:
        logits = self.head(self.embed(samples % VOCABULARY).tanh())
        return torch.nn.functional.cross_entropy(logits, samples * 5 // 3 % VOCABULARY)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.rate)
        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12), "interval": "step"}
        ]


class Watching(lightning.Callback):
    def __init__(self, watcher: Watcher, steps: int) -> None:
        self.watcher, self.steps = watcher, steps

    def on_train_batch_start(self, trainer: Any, model: Any, batch: Any, index: int) -> None:
        if trainer.global_step >= self.steps:
            counters = {"steps": trainer.global_step, "epoch": trainer.current_epoch}
            self.watcher.state(model, trainer.optimizers[0], schedule=model.lr_schedulers().last_epoch, **counters)
        self.watcher.batch(batch)

    def on_train_batch_end(self, trainer: Any, model: Any, *_: Any) -> None:
        self.watcher.after_step(model)


def shuffled_loader(samples: range, batch: int) -> Any:
    return torch.utils.data.DataLoader(samples, batch, shuffle=True)


def run(
    seed: int,
    output: Path,
    steps: int,
    upto: str,
    mid_epoch: bool,
    checkpoint: Any = None,
    callbacks: Sequence[Any] = (),
    make_loader: Any = shuffled_loader,
) -> Any:
    lightning.seed_everything(7)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model, watcher = Model(), Watcher(upto)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=WORLD,
        strategy="ddp" if WORLD > 1 else "auto",
        plugins=[LightningEnvironment()],
        max_epochs=2,
        callbacks=[
            ModelCheckpoint(output, "model", every_n_train_steps=steps if mid_epoch else None),
            *callbacks,
            Watching(watcher, steps),
        ],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loader = make_loader(range((2 * steps if mid_epoch else steps) * BATCH), BATCH // WORLD)
    with watcher.until_done():
        trainer.fit(model, loader, ckpt_path=checkpoint)
    return watcher.found


def save(directory: Path, steps: int = 3, mid_epoch: bool = False) -> Any:
    return run(1, directory, steps, "continuation", mid_epoch)


def load(directory: Path, steps: int = 3, upto: str = "continuation", mid_epoch: bool = False) -> Any:
    if upto != "weights":
        return run(2, Path(tempfile.gettempdir()), steps, upto, mid_epoch, directory / "model.ckpt")
    watcher = Watcher(upto)
    watcher.weights(Model.load_from_checkpoint(directory / "model.ckpt"))
    return watcher.found
