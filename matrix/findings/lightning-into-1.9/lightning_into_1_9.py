"""Lightning 1.9 counts its steps from 0 after it has resumed a checkpoint of Lightning 2."""

import sys
from typing import Any

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, samples: Any, _: int) -> Any:
        return self.layer(samples[:, None].float()).mean()

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), 0.01)


step, directory = sys.argv[1:]
saving = lightning.pytorch.callbacks.ModelCheckpoint(directory, step, save_top_k=-1)
trainer = lightning.Trainer(max_epochs=1 if step == "save" else 2, callbacks=[saving], logger=False, accelerator="cpu")
resumed = f"{directory}/save.ckpt" if step == "load" else None
trainer.fit(Model(), torch.utils.data.DataLoader(range(3)), ckpt_path=resumed)
assert not resumed or trainer.global_step == 6, f"differs: two epochs of 3 steps end at step {trainer.global_step}"
