"""Train an Equinox model with optax, and save both through Equinox's own serialisation."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import resuming
from jax_training import by_path, draw_from, fill_shapes, keep_sharding, loss_of, make_optimizer, on_host, to_devices
from resuming import VOCABULARY, WIDTH, tokens_at

REQUIRES = ["equinox", "optax"]
SHARES_RANKS = True
OPTIMIZER = make_optimizer("adamw", schedule="warm-up")


class Model(eqx.Module):
    embed: Any
    norm: Any
    head: Any

    def __init__(self, key: Any) -> None:
        self.embed = eqx.nn.Embedding(VOCABULARY, WIDTH, key=key)
        self.norm = eqx.nn.LayerNorm(WIDTH)
        self.head = eqx.nn.Linear(WIDTH, VOCABULARY, key=key)

    def __call__(self, token: Any) -> Any:
        return self.head(jax.numpy.tanh(self.norm(self.embed(token))))


@jax.jit
def step(model: Any, state: Any, batch: Any) -> Any:
    gradients = eqx.filter_grad(lambda model: loss_of(jax.vmap(model)(batch[:, 0]), batch[:, 1]))(model)
    updates, opt_state = OPTIMIZER.update(gradients, state["opt_state"], model)
    return keep_sharding(
        (eqx.apply_updates(model, updates), {**state, "opt_state": opt_state, "step": state["step"] + 1})
    )


class Job(resuming.Job):
    def __init__(self, seed: int, draw: bool = False) -> None:
        model = fill_shapes(jax.eval_shape(lambda: Model(jax.random.PRNGKey(0))), seed)
        state = {"opt_state": OPTIMIZER.init(model), "step": np.array(0, "int32"), "key": np.array([0, seed], "uint32")}
        self.model, self.state, self.draw = to_devices(model), to_devices(state), draw

    def next_batch(self) -> Any:
        return tokens_at(int(on_host(self.state["step"])))

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.model, self.state = jax.block_until_ready(step(self.model, self.state, self.next_batch()))

    def write(self, directory: Path) -> None:
        model, state = on_host((self.model, self.state))
        if jax.process_index() == 0:
            eqx.tree_serialise_leaves(directory / "model.eqx", model)
            eqx.tree_serialise_leaves(directory / "state.eqx", state)

    def read(self, directory: Path, weights_only: bool) -> None:
        self.model = to_devices(eqx.tree_deserialise_leaves(directory / "model.eqx", on_host(self.model)))
        if not weights_only:
            self.state = to_devices(eqx.tree_deserialise_leaves(directory / "state.eqx", on_host(self.state)))

    def weights(self) -> Any:
        return by_path(self.model)

    def training(self) -> Any:
        return by_path(self.state)

    def next_inputs(self) -> dict[str, Any]:
        return {"next_samples": self.next_batch(), **({"next_draw": draw_from(self.state["key"])} if self.draw else {})}


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
