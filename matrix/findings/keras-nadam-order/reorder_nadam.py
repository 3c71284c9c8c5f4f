"""Give a new Nadam the file's variables by hand: the scalars to its scalars, and the moments to its moments."""

import io
import zipfile
from pathlib import Path

import h5py
import keras_trainer
import resuming

REQUIRES = ["keras>=3"]


class Job(keras_trainer.Job):
    def read(self, directory: Path, weights_only: bool) -> None:
        import keras  # after keras_trainer, which chooses the back end

        file = directory / "model.keras"
        self.model.set_weights(keras.saving.load_model(file, compile=False).get_weights())
        with zipfile.ZipFile(file) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as stored:
            values = [stored[f"optimizer/vars/{index}"][()] for index in range(len(stored["optimizer/vars"]))]
        self.optimizer.build(self.model.trainable_variables)
        for variable, value in zip(*map(keras_trainer.scalars_first, (self.optimizer.variables, values))):
            variable.assign(value)


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
