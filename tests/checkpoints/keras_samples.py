"""Write files that Keras takes, and files that only h5py does. A stack runs this in an empty folder."""

import importlib.util
import os
import shutil

os.environ["KERAS_BACKEND"] = "jax" if importlib.util.find_spec("jax") else "torch"

import h5py
import keras
import numpy as np


def trained(*layers, loss=None):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "relu"), *layers])
    model.compile("adam", loss or keras.losses.MeanSquaredError())
    model.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
    return model


model = trained()
model.save("whole.keras")
model.save("legacy.h5", include_optimizer=False)
model.save_weights("model.weights.h5")
shutil.copy("model.weights.h5", "renamed.h5")
shutil.copy("legacy.h5", "legacy.weights.h5")
shutil.copy("legacy.h5", "unknown-layer.h5")
with h5py.File("unknown-layer.h5", "r+") as file:
    file.attrs["model_config"] = file.attrs["model_config"].replace('"Dense"', '"Gone"')
trained(keras.layers.Lambda(lambda x: x * 2)).save("lambda.keras")
