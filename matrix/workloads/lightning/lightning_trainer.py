"""Let Lightning's Trainer write a checkpoint at the end of an epoch or within one, and resume from it."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from resuming import NEXT_STEP, VOCABULARY, WIDTH
from torch_watching import EpochWatcher, Watcher, compiled, without_layer

REQUIRES = ["lightning"]
TOLERANCE = NEXT_STEP
WORLD, BATCH = int(os.environ["WORLD_SIZE"]), 12
# One device gets the default strategy, which has no name before Lightning 2.
DEVICES = {"accelerator": "cpu", "devices": WORLD, **({"strategy": "ddp"} if WORLD > 1 else {})}


@dataclass(frozen=True)
class Settings:
    mid_epoch: bool = False
    device_batch: int = 0  # without one, the ranks share BATCH
    loss_module: bool = False  # it is one of the hyperparameters
    late: bool = False  # configure_model builds the layers
    loaded_first: bool = False  # load_from_checkpoint builds the model that is resumed
    trusted: bool = False  # it is loaded with weights_only=False
    in_place: bool = False  # how it is compiled
    # These two name the side that has it: save or load.
    compiled: str = ""
    extra_layer: str = ""

    @property
    def load_options(self) -> dict[str, bool]:
        return {"weights_only": False} if self.trusted else {}


USUAL = Settings()


class Model(lightning.LightningModule):
    def __init__(self, rate: float = 0.01, loss: Any = None, how: Settings = USUAL, side: str = "save") -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["how", "side"])
        self.how, self.side = how, side
        if not how.late:
            self.build_layers()

    def build_layers(self) -> None:
        self.embed, self.head = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, VOCABULARY)
        self.extra = torch.nn.Linear(WIDTH, WIDTH) if self.how.extra_layer == self.side else torch.nn.Identity()
        if self.how.compiled == self.side:
            self.head = compiled(self.head, self.how.in_place)

    def training_step(self, samples: Any) -> Any:
        logits = self.head(self.extra(self.embed(samples % VOCABULARY)).tanh())
        return (self.hparams.loss or torch.nn.functional.cross_entropy)(logits, samples * 5 // 3 % VOCABULARY)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.rate)
        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12), "interval": "step"}
        ]


class LateModel(Model):
    def configure_model(self) -> None:
        if not hasattr(self, "embed"):
            self.build_layers()


class Watching(lightning.Callback):
    def __init__(self, watcher: Watcher, steps: int) -> None:
        self.watcher, self.steps = watcher, steps

    def on_train_batch_start(self, trainer: Any, model: Any, batch: Any, index: int) -> None:
        if trainer.ckpt_path or trainer.global_step >= self.steps:
            trainer.checkpoint_callback.save_top_k = 0  # or a later save would replace the one that is tested
            counters = {"steps": trainer.global_step, "epoch": trainer.current_epoch}
            self.watcher.state(model, trainer.optimizers[0], schedule=model.lr_schedulers().last_epoch, **counters)
        self.watcher.batch(batch)

    def on_train_batch_end(self, trainer: Any, model: Any, *_: Any) -> None:
        self.watcher.after_step(model)

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        self.watcher.after_epoch()


def build_model(how: Settings, checkpoint: Any) -> Any:
    kind, side = LateModel if how.late else Model, "load" if checkpoint else "save"
    if checkpoint and how.loaded_first:
        return kind.load_from_checkpoint(checkpoint, how=how, side=side, **how.load_options)
    return kind(loss=torch.nn.CrossEntropyLoss() if how.loss_module else None, how=how, side=side)


def shuffled_loader(samples: range, batch: int) -> Any:
    return torch.utils.data.DataLoader(samples, batch, shuffle=True)


def run(
    seed: int,
    output: Path,
    steps: int,
    upto: str,
    how: Settings,
    checkpoint: Any = None,
    callbacks: Sequence[Any] = (),
    make_loader: Any = shuffled_loader,
) -> Any:
    lightning.seed_everything(7)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = build_model(how, checkpoint)
    watcher = EpochWatcher(upto) if how.device_batch else Watcher(upto)
    loader = make_loader(range((2 * steps if how.mid_epoch else steps) * BATCH), how.device_batch or BATCH // WORLD)
    saves_at = steps if how.mid_epoch else len(loader) // WORLD
    trainer = lightning.Trainer(
        **DEVICES,
        plugins=[LightningEnvironment()],
        max_epochs=2,
        callbacks=[
            ModelCheckpoint(str(output), "model", every_n_train_steps=steps if how.mid_epoch else None),
            *callbacks,
            Watching(watcher, saves_at),
        ],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with watcher.until_done():
        trainer.fit(model, loader, ckpt_path=checkpoint, **how.load_options if checkpoint else {})
    return without_layer(watcher.found, "extra.") if how.extra_layer else watcher.found


def save(directory: Path, steps: int = 3, upto: str = "continuation", **settings: Any) -> Any:
    return run(1, directory, steps, upto, Settings(**settings))


def load(directory: Path, steps: int = 3, upto: str = "continuation", **settings: Any) -> Any:
    if upto != "weights":
        return run(2, Path(tempfile.gettempdir()), steps, upto, Settings(**settings), directory / "model.ckpt")
    watcher = Watcher(upto)
    watcher.weights(Model.load_from_checkpoint(directory / "model.ckpt"))
    return watcher.found
