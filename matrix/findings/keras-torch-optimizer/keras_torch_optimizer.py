"""A compiled model that Keras saved under torch fails to load under JAX, unless torch is installed there too."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

# Save where only torch is installed, and load where only JAX is.
os.environ["KERAS_BACKEND"] = "jax" if find_spec("jax") else "torch"

import keras

step, path = sys.argv[1], Path(sys.argv[2]) / "model.keras"

if step == "save":
    inputs = keras.Input((2,))
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs))
    model.compile(keras.optimizers.Adam(), "mse")
    path.parent.mkdir()
    model.save(path)
else:
    print(keras.saving.load_model(path).optimizer)
