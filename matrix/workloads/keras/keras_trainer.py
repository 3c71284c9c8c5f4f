"""Train a Keras model with data parallelism under JAX or torch, and save it in one .keras file."""

import functools
import importlib.util
import inspect
import os
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import resuming
from resuming import VOCABULARY, WIDTH, arguments_for, start_values, tokens_at

REQUIRES = ["keras>=3"]
SHARES_RANKS = True
BACKEND = os.environ["KERAS_BACKEND"] = "jax" if importlib.util.find_spec("jax") else "torch"
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

import keras  # noqa: E402  (it reads its back end on import)

OPTIONS: dict[str, dict[str, Any]] = {
    "": {},
    "stateful": {"momentum": 0.9, "amsgrad": True, "centered": True, "use_ema": True, "dynamic_growth_steps": 2},
}


def optimizers() -> list[str]:
    classes = {name: each for name, each in vars(keras.optimizers).items() if inspect.isclass(each)}
    return [name for name, each in classes.items() if keras.optimizers.Optimizer in each.__mro__[1:]]


def build_optimizer(name: str, options: str) -> Any:
    """Build any optimiser from its signature. One that goes round others gets Adam and SGD."""
    if name not in optimizers():
        raise unittest.SkipTest(f"Keras {keras.__version__} has no {name}")
    kind = getattr(keras.optimizers, name)
    known = {"learning_rate": keras.optimizers.schedules.CosineDecay(0.01, 12), **OPTIONS[options]}
    # Under torch, the class that is named makes an instance of another, and its own signature hides the arguments.
    constructor = functools.partial(kind.__init__, None)
    parameters = inspect.signature(constructor).parameters
    if "inner_optimizer" in parameters:
        known["inner_optimizer"] = build_optimizer("Adam", options)
    if "optimizer_map" in parameters:
        others = {".*head.*": build_optimizer("SGD", options)}
        known["optimizer_map"] = keras.optimizers.OptimizerMap(build_optimizer("Adam", options), others)
    return kind(**arguments_for(constructor, known))


def build(seed: int, optimizer: Any) -> Any:
    inputs = keras.Input((VOCABULARY,))
    hidden = keras.layers.Dense(WIDTH, "tanh", kernel_initializer="zeros", name="body")(inputs)
    # The dropout draws at each step, but another mask must not also show as another step.
    muted = keras.layers.Rescaling(0.0)(keras.layers.Dropout(0.5, seed=seed, name="dropout")(hidden))
    outputs = keras.layers.Dense(VOCABULARY, kernel_initializer="zeros", name="head")(keras.layers.add([hidden, muted]))
    model = keras.Model(inputs, outputs)
    model.set_weights([start_values(weight.shape, seed) for weight in model.weights])
    model.compile(optimizer, "mse")
    return model


def as_numpy(variable: Any) -> Any:
    value = getattr(variable, "value", variable)
    return np.array(value.addressable_data(0) if BACKEND == "jax" else keras.ops.convert_to_numpy(value))


def scalars_first(variables: Any) -> list[Any]:
    """Versions differ in where they list an optimiser's scalars."""
    return sorted(variables, key=lambda each: bool(each.shape))


class Job(resuming.Job):
    def __init__(self, seed: int, draw: bool = False, optimizer: str = "AdamW", options: str = "") -> None:
        if BACKEND == "jax":
            keras.distribution.set_distribution(keras.distribution.DataParallel())
        self.seed, self.draw, self.optimizer = seed, draw, build_optimizer(optimizer, options)

    @functools.cached_property
    def model(self) -> Any:
        """A job that loads never builds one, because the file holds the architecture too."""
        return build(self.seed, self.optimizer)

    def next_batch(self) -> Any:
        # In an older Keras, only the inner optimiser of a wrapper counts the steps.
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        return tokens_at(int(as_numpy(optimizer.iterations)))

    def train(self, steps: int) -> None:
        for _ in range(steps):
            batch = np.eye(VOCABULARY, dtype="float32")[self.next_batch()[RANK::WORLD]]
            if BACKEND == "torch" and WORLD > 1:
                self.step_on_torch_ranks(batch[:, 0], batch[:, 1])
            else:
                self.model.train_on_batch(batch[:, 0], batch[:, 1], sample_weight=np.ones(len(batch), "float32"))

    def step_on_torch_ranks(self, inputs: Any, targets: Any) -> None:
        """`fit` does not train in parallel under torch, so the loop is written out and averages the gradients."""
        import torch

        self.model.zero_grad()
        ((self.model(inputs, training=True) - torch.from_numpy(targets)) ** 2).mean().backward()
        weights = self.model.trainable_weights
        with torch.no_grad():
            for weight in weights:
                torch.distributed.all_reduce(weight.value.grad)
            self.model.optimizer.apply([weight.value.grad / WORLD for weight in weights], weights)

    def write(self, directory: Path) -> None:
        if RANK == 0:
            self.model.save(directory / "model.keras")

    def read(self, directory: Path, weights_only: bool) -> None:
        self.model = keras.saving.load_model(directory / "model.keras", compile=not weights_only)
        if BACKEND == "torch":  # a file from JAX asks for compilation, which under torch needs a C++ compiler
            self.model.jit_compile = False

    def weights(self) -> Any:
        return {f"{layer.name}.{each.name}": as_numpy(each) for layer in self.model.layers for each in layer.weights}

    def training(self) -> Any:
        # Versions and back ends keep their counters in numbers of other types.
        steps, *moments = map(as_numpy, scalars_first(self.model.optimizer.variables))
        return {
            "iterations": int(steps),
            "moments": [each if each.ndim else float(each) for each in moments],
        }

    def next_inputs(self) -> dict[str, Any]:
        found = {"next_samples": self.next_batch()}
        if self.draw:
            found["next_draw"] = as_numpy(self.model.get_layer("dropout")(keras.ops.ones(32), training=True)) > 0
        return found


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
