"""A model that Keras 3.8 or earlier trained with Nadam does not load in Keras 3.11 or later."""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np

os.environ["KERAS_BACKEND"] = "jax" if importlib.util.find_spec("jax") else "torch"
import keras

step, file = sys.argv[1], Path(sys.argv[2], "model.keras")
if step == "save":
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile(keras.optimizers.Nadam(), "mse")
    model.train_on_batch(np.ones((4, 3), "float32"), np.ones((4, 2), "float32"))
    file.parent.mkdir()
    model.save(file)
else:
    keras.saving.load_model(file)
