"""Train a Flax NNX model with dropout, and save what `nnx.state` gives through Orbax's CheckpointManager."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import resuming
from flax import nnx
from jax_training import keep_sharding, loss_of, make_optimizer, on_host, to_devices
from nnx_model import TAKES_MODEL, with_key_types, without_key_types
from orbax_manager import read_items, write_items
from resuming import VOCABULARY, WIDTH, start_values, tokens_at

REQUIRES = ["flax.nnx", "optax"]
SHARES_RANKS = True
OPTIMIZER = make_optimizer("adamw", schedule="warm-up")


class Model(nnx.Module):
    def __init__(self, seed: int) -> None:
        def init(_: Any, shape: Any, dtype: Any = None) -> Any:
            return jax.numpy.asarray(start_values(shape, seed))

        self.body = nnx.Linear(VOCABULARY, WIDTH, kernel_init=init, bias_init=init, rngs=nnx.Rngs(0))
        self.head = nnx.Linear(WIDTH, VOCABULARY, kernel_init=init, bias_init=init, rngs=nnx.Rngs(0))
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=seed))


@nnx.jit
def step(model: Any, optimizer: Any, batch: Any) -> None:
    def loss(model: Any) -> Any:
        hidden = nnx.tanh(model.body(jax.nn.one_hot(batch[:, 0], VOCABULARY)))
        model.dropout(hidden)  # it draws, but another mask must not also show as another step
        return loss_of(model.head(hidden), batch[:, 1])

    gradients = keep_sharding(nnx.grad(loss)(model))
    if TAKES_MODEL:
        optimizer.update(model, gradients)
    else:
        optimizer.update(gradients)


class Job(resuming.Job):
    def __init__(self, seed: int, draw: bool = False) -> None:
        self.model, self.draw = Model(seed), draw
        self.optimizer = nnx.Optimizer(self.model, OPTIMIZER, **{"wrt": nnx.Param} if TAKES_MODEL else {})
        self.update(to_devices(self.items()))

    def items(self) -> Any:
        """Keys are stored as their data, since Orbax before 0.11.7 takes no typed ones."""
        return without_key_types({"model": nnx.state(self.model), "optimizer": nnx.state(self.optimizer)})

    def update(self, items: Any) -> None:
        for name, item in items.items():
            graph, state = nnx.split(getattr(self, name))
            setattr(self, name, nnx.merge(graph, with_key_types(item, state)))
        if "optimizer" in items and not TAKES_MODEL:  # up to Flax 0.10 an optimizer holds the model that it updates
            self.model = self.optimizer.model

    def steps_taken(self) -> int:
        return int(on_host(self.optimizer.step[...]))

    def train(self, steps: int) -> None:
        for _ in range(steps):
            step(self.model, self.optimizer, tokens_at(self.steps_taken()))

    def write(self, directory: Path) -> None:
        write_items(directory, self.steps_taken(), self.items())

    def read(self, directory: Path, weights_only: bool) -> None:
        targets = self.items()
        self.update(read_items(directory, {"model": targets["model"]} if weights_only else targets))

    def weights(self) -> Any:
        return on_host(jax.tree_util.tree_leaves(nnx.state(self.model, nnx.Param)))

    def training(self) -> Any:
        moments = jax.tree_util.tree_leaves(nnx.state(self.optimizer)["opt_state"])
        return {"step": self.steps_taken(), "opt_state": on_host(moments)}

    def next_inputs(self) -> dict[str, Any]:
        found = {"next_samples": tokens_at(self.steps_taken())}
        if self.draw:
            found["next_draw"] = on_host(self.model.dropout(to_devices(np.ones(32, "float32")))) > 0
        return found


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
