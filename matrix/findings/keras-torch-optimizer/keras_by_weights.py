"""Build and compile the model in code, and take only the values from the .keras file: the optimizer's come too."""

from pathlib import Path

import keras_trainer
import resuming

REQUIRES = ["keras>=3"]


class Job(keras_trainer.Job):
    def read(self, directory: Path, weights_only: bool) -> None:
        self.model.optimizer.build(self.model.trainable_variables)
        self.model.load_weights(directory / "model.keras")


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
