"""Store the state of each dropout layer's generator beside the .keras file. The back end must stay the same."""

from pathlib import Path

import keras_trainer
import numpy as np
import resuming

REQUIRES = ["keras>=3"]


class Job(keras_trainer.Job):
    def write(self, directory: Path) -> None:
        super().write(directory)
        np.save(directory / "dropout.npy", keras_trainer.as_numpy(self.model.get_layer("dropout").seed_generator.state))

    def read(self, directory: Path, weights_only: bool) -> None:
        super().read(directory, weights_only)
        self.model.get_layer("dropout").seed_generator.state.assign(np.load(directory / "dropout.npy"))


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
