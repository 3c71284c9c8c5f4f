"""Train with Keras's `fit`, on JAX unless KERAS_BACKEND says otherwise, and save after each epoch of five steps."""

import argparse
import json
import os
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run_dir", type=Path)
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--flaw", choices=["dropout-seed", "builtin-shuffle", "unbuilt-optimizer", "initial-epoch"])
args = parser.parse_args()
weights_file, progress_file = args.run_dir / "last.weights.h5", args.run_dir / "progress.json"
args.run_dir.mkdir(parents=True, exist_ok=True)


class Samples(keras.utils.PyDataset):
    """The order depends on the epoch alone, whereas that of `shuffle=True` depends on how many this process ran."""

    x = np.random.default_rng(0).normal(size=(40, 6)).astype("float32")
    epoch = 0

    def __len__(self):
        return 5

    def __getitem__(self, index):
        x = self.x[np.random.default_rng(self.epoch).permutation(40).reshape(5, 8)[index]]
        return x, x[:, :1] * x[:, 1:2]


class Progress(keras.callbacks.Callback):
    """A file of weights holds neither the epoch nor the state of the dropout's seed generator."""

    def on_epoch_begin(self, epoch, logs=None):
        samples.epoch = epoch

    def on_epoch_end(self, epoch, logs=None):
        progress_file.write_text(
            json.dumps({"epoch": epoch + 1, "seed": dropout.seed_generator.state.numpy().tolist()})
        )


keras.utils.set_random_seed(42)
samples = Samples()
# Without a seed of its own, it draws from torch's global generator on that backend.
dropout = keras.layers.Dropout(0.2, seed=7)
model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(16, activation="relu"), dropout, keras.layers.Dense(1)])
model.compile(optimizer=keras.optimizers.Adam(), loss="mse", metrics=["mae"])

initial_epoch = 0
if progress_file.exists():
    progress = json.loads(progress_file.read_text())
    if args.flaw != "unbuilt-optimizer":
        model.optimizer.build(model.trainable_variables)
    model.load_weights(weights_file)
    if args.flaw != "dropout-seed":
        dropout.seed_generator.state.assign(np.array(progress["seed"]))
    if args.flaw != "initial-epoch":
        initial_epoch = progress["epoch"]

model.fit(
    samples,
    epochs=args.steps // len(samples),
    initial_epoch=initial_epoch,
    shuffle=args.flaw == "builtin-shuffle",
    verbose=2,
    callbacks=[
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
        keras.callbacks.ModelCheckpoint(str(weights_file), save_weights_only=True),
        Progress(),
    ],
)
