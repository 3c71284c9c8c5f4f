"""Resume a LightningModule that has gained a layer, after rewriting the checkpoint for it."""

from pathlib import Path
from typing import Any

import lightning_trainer
import torch
from renumbering import renumbered

REQUIRES = ["lightning"]


def save(directory: Path) -> Any:
    return lightning_trainer.save(directory, upto="training", extra_layer="load")


def load(directory: Path) -> Any:
    how = lightning_trainer.Settings(extra_layer="load")
    old, new = (lightning_trainer.Model(how=how, side=side) for side in ("save", "load"))
    names = [[list(dict(model.named_parameters()))] for model in (old, new)]
    saved = torch.load(directory / "model.ckpt")
    saved["state_dict"] = {name: saved["state_dict"].get(name, fresh) for name, fresh in new.state_dict().items()}
    saved["optimizer_states"] = [renumbered(state, *names) for state in saved["optimizer_states"]]
    torch.save(saved, directory / "model.ckpt")
    return lightning_trainer.load(directory, upto="training", extra_layer="load")
