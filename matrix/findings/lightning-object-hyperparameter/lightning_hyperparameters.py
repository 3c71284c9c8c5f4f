"""Load a Lightning checkpoint whose hyperparameters hold an object: the loss module that the model was given."""

from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

REQUIRES = ["lightning"]


class Model(lightning.LightningModule):
    def __init__(self, loss: Any) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 2)

    def training_step(self, batch: Any) -> Any:
        return self.hparams.loss(self.layer(batch), batch)

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters())


def observed(model: Model) -> Any:
    return {"weights": dict(model.state_dict()), "loss": repr(model.hparams.loss)}


def save(directory: Path, trusted: bool = False) -> Any:
    model = Model(torch.nn.MSELoss())
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(accelerator="cpu", plugins=[LightningEnvironment()], max_steps=2, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.eye(2)))
    trainer.save_checkpoint(directory / "model.ckpt")
    return observed(model)


def load(directory: Path, trusted: bool = False) -> Any:
    return observed(Model.load_from_checkpoint(directory / "model.ckpt", **{"weights_only": False} if trusted else {}))
