"""Let Lightning resume only from a checkpoint that is complete and undamaged. It needs sealing.py.

trainer = Trainer(callbacks=[SealedCheckpoint(directory)])     # in place of ModelCheckpoint
trainer.fit(model, ckpt_path=newest_sealed(directory))         # when the job restarts
"""

from pathlib import Path
from typing import Any

import sealing
from lightning.pytorch.callbacks import Checkpoint


class SealedCheckpoint(Checkpoint):
    def __init__(self, directory: Any) -> None:
        self.directory = Path(directory)

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        if trainer.is_global_zero:
            sealing.new_folder(self.directory, trainer.global_step)
        trainer.strategy.barrier()
        folder = sealing.folder_for(self.directory, trainer.global_step)
        trainer.save_checkpoint(folder / "last.ckpt")  # this ends with a barrier
        if trainer.is_global_zero:
            sealing.seal(folder)


def newest_sealed(directory: Any) -> Path:
    return sealing.newest_folder(Path(directory)) / "last.ckpt"
