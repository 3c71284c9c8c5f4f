"""Train Flax Linen with optax under jit or pmap, and save through Orbax's CheckpointManager, msgpack or pickle."""

import dataclasses
import functools
import pickle
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import resuming
from flax import jax_utils, serialization
from jax.tree_util import tree_map
from jax_training import by_path, draw_from, fill_shapes, keep_sharding, loss_of, make_optimizer, on_host, to_devices
from optax_optimizers import demands, extra_arguments
from orbax_manager import read_items, write_items
from resuming import VOCABULARY, WIDTH, tokens_at

REQUIRES = ["flax.linen", "flax.jax_utils", "optax"]
SHARES_RANKS = True


@dataclasses.dataclass(frozen=True)
class Settings:
    tied: bool = False
    unused: bool = False
    buffers: bool = False
    dtype: str = "float32"
    extra: bool = False  # a layer that only one side has
    optimizer: str = "adamw"
    options: str = ""  # a key of OPTIONS in optax_optimizers.py
    wrap: str = ""
    schedule: str = ""
    parallel: str = "jit"
    split: str = "last"
    eager: bool = False  # on one device, the optimiser runs uncompiled, which is quicker for a few steps


class Model(nn.Module):
    settings: Settings

    @nn.compact
    def __call__(self, tokens: Any) -> Any:
        how = self.settings
        embed = nn.Embed(VOCABULARY, WIDTH, param_dtype=how.dtype, name="embed")
        x = nn.Dense(WIDTH, use_bias=not how.buffers, param_dtype=how.dtype, name="body")(embed(tokens))
        if how.buffers:
            axis = "devices" if how.parallel == "pmap" and not self.is_initializing() else None
            x = nn.BatchNorm(use_running_average=False, axis_name=axis, name="norm")(x)
        if how.unused:
            self.param("spare", nn.initializers.zeros, (WIDTH,))
        if how.extra:
            self.param("extra", nn.initializers.zeros, (WIDTH,))
        x = nn.tanh(x)
        return embed.attend(x) if how.tied else nn.Dense(VOCABULARY, param_dtype=how.dtype, name="head")(x)


@functools.cache
def differentiate(how: Settings) -> tuple[Any, Any, Any]:
    """Return the shapes of the variables, the loss with the changed statistics, and that with its gradient."""
    model = Model(how)

    def loss(params: Any, variables: Any, batch: Any) -> Any:
        logits, changed = model.apply({**variables, "params": params}, batch[:, 0], mutable=["batch_stats"])
        return loss_of(logits, batch[:, 1]), changed

    shapes = jax.eval_shape(lambda: model.init(jax.random.PRNGKey(0), tokens_at(0)[:, 0]))
    with_gradient = jax.value_and_grad(loss, has_aux=True)
    return shapes, loss, jax.jit(with_gradient) if how.eager else with_gradient


@functools.cache
def compile_step(how: Settings) -> tuple[Any, Any, Any]:
    """Return the shapes of the variables, the optimiser's `init`, and the step."""
    optimizer = make_optimizer(how.optimizer, how.wrap, how.schedule, how.options)
    shapes, loss, with_gradient = differentiate(dataclasses.replace(how, optimizer="", options="", wrap=""))
    needs = demands(optimizer, shapes["params"])
    is_eager = how.eager and not needs.has_branches and how.parallel == "jit" and jax.device_count() == 1

    def step(state: Any, batch: Any) -> Any:
        def value_of(params: Any) -> Any:
            return loss(params, state["model"], batch)[0]

        params, training = state["model"]["params"], state["training"]
        (value, changed), gradients = with_gradient(params, state["model"], batch)
        if how.parallel == "pmap":
            gradients = jax.lax.pmean(gradients, "devices")
        more = extra_arguments(needs.arguments, value_of, value, gradients)
        updates, opt_state = optimizer.update(gradients, training["opt_state"], params, **more)
        state = {
            "model": {**changed, "params": optax.apply_updates(params, updates)},
            "training": {**training, "opt_state": opt_state, "step": training["step"] + 1},
        }
        return state if is_eager or how.parallel == "pmap" else keep_sharding(state, how.split)

    if is_eager:
        return shapes, optimizer.init, step
    return shapes, jax.jit(optimizer.init), jax.pmap(step, "devices") if how.parallel == "pmap" else jax.jit(step)


def shared_layers(tree: Any) -> dict[str, Any]:
    return {path: leaf for path, leaf in by_path(tree).items() if not path.endswith(".extra")}


class Job(resuming.Job):
    def __init__(self, seed: int, saving: str = "manager", draw: bool = False, resume: str = "", **how: Any) -> None:
        how.update({"extra": resume == "gained-layer"} if resume else {})
        self.how, self.saving, self.draw = Settings(**how), saving, draw
        self.changes_the_process = saving.startswith("pickle")
        shapes, init, self.step = compile_step(self.how)
        variables = fill_shapes(shapes, seed)
        training = {"opt_state": init(variables["params"]), "step": np.array(0, "int32")}
        self.state = self.on_devices(
            {"model": variables, "training": {**training, "key": np.array([0, seed], "uint32")}}
        )
        if "bfloat16" in (self.how.dtype, self.how.options):
            self.tolerance = resuming.NEXT_STEP_IN_16_BITS

    def on_devices(self, state: Any) -> Any:
        return jax_utils.replicate(state) if self.how.parallel == "pmap" else to_devices(state, self.how.split)

    def one_copy(self) -> Any:
        """pmap's replicas lose their device axis, and become NumPy, which belongs to no host."""
        return tree_map(lambda x: np.asarray(x)[0, ...], self.state) if self.how.parallel == "pmap" else self.state

    def next_batch(self) -> Any:
        return tokens_at(int(on_host(self.one_copy()["training"]["step"])))

    def train(self, steps: int) -> None:
        for _ in range(steps):
            batch = self.next_batch()
            if self.how.parallel == "pmap":
                batch = batch.reshape(jax.process_count(), jax.local_device_count(), -1, 2)[jax.process_index()]
            self.state = jax.block_until_ready(self.step(self.state, batch))

    def write(self, directory: Path) -> None:
        state = self.one_copy()
        if self.saving == "manager":
            write_items(directory, int(on_host(state["training"]["step"])), state)
            return
        state = on_host(state)
        if self.saving == "pickle-jax":
            state = tree_map(jax.numpy.asarray, state)
        data = serialization.to_bytes(state) if self.saving == "msgpack" else pickle.dumps(state, protocol=5)
        if jax.process_index() == 0:
            (directory / "checkpoint").write_bytes(data)

    def read(self, directory: Path, weights_only: bool) -> None:
        targets = {name: item for name, item in self.one_copy().items() if name == "model" or not weights_only}
        if self.saving == "manager":
            items = read_items(directory, targets)
        else:
            data = (directory / "checkpoint").read_bytes()
            items = serialization.from_bytes(targets, data) if self.saving == "msgpack" else pickle.loads(data)
        is_placed = (self.saving, self.how.parallel) == ("manager", "jit")
        self.state = {**self.state, **(items if is_placed else self.on_devices(items))}

    def weights(self) -> Any:
        return shared_layers(self.one_copy()["model"])

    def training(self) -> Any:
        return shared_layers(self.one_copy()["training"])

    def next_inputs(self) -> dict[str, Any]:
        draw = {"next_draw": draw_from(self.one_copy()["training"]["key"])} if self.draw else {}
        return {"next_samples": self.next_batch(), **draw}


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
