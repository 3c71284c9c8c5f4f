"""Count a prepared scheduler's steps anew for the processes that resume. Its length is multiplied by their number."""

from pathlib import Path
from typing import Any

import resuming
import save_state_trainer

REQUIRES = ["accelerate", "safetensors.torch"]


class Job(save_state_trainer.Job):
    def read(self, directory: Path, weights_only: bool) -> None:
        super().read(directory, weights_only)
        *_, scheduler = self.prepared
        scheduler.scheduler.last_epoch = self.counter.steps * self.accelerator.num_processes

    def training(self) -> Any:
        return {**super().training(), "schedule": self.schedule.last_epoch / self.accelerator.num_processes}


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
