"""Time how soon a user's failing scenario gets its verdict, against a plain save and load in fresh processes."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compat.stacks.catalog import named_stacks
from compat.stacks.environments import prepare, process_environment

CELL, ROUNDS = ("0.6", "0.11"), 3
# It fails because the later Flax keeps an optimizer's state in another shape.
TRAINER = """
import inspect
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
from flax import nnx

TAKES_MODEL = "model" in inspect.signature(nnx.Optimizer.update).parameters

def build():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(*(nnx.Linear(8, 8, rngs=rngs) for _ in range(3)))
    return model, nnx.Optimizer(model, optax.adamw(0.01), wrt=nnx.Param)

@nnx.jit
def step(model, optimizer):
    gradients = nnx.grad(lambda model: (model(jnp.ones((4, 8))) ** 2).mean())(model)
    optimizer.update(*([model] if TAKES_MODEL else []), gradients)

def save(directory):
    model, optimizer = build()
    for _ in range(3):
        step(model, optimizer)
    state = {"model": nnx.state(model), "optimizer": nnx.state(optimizer)}
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(directory / "state", state)
    return state

def load(directory):
    model, optimizer = build()
    target = {"model": nnx.state(model), "optimizer": nnx.state(optimizer)}
    return ocp.StandardCheckpointer().restore(directory / "state", target)
"""


def plain(folder, environments):
    started, statuses = time.monotonic(), []
    with tempfile.TemporaryDirectory() as directory:
        for action, each in zip(("save", "load"), environments, strict=True):
            command = [
                each.interpreter,
                "-c",
                f"import pathlib, trainer; trainer.{action}(pathlib.Path({directory!r}))",
            ]
            done = subprocess.run(command, cwd=folder, env=process_environment(each.stack), capture_output=True)
            statuses.append(done.returncode)
    assert statuses == [0, 1], statuses
    return time.monotonic() - started


def ours(folder):
    started, command = time.monotonic(), [sys.executable, "-m", "compat", "run", "--scenario", "trainer.py"]
    command += ["--save", CELL[0], "--load", CELL[1]]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        [verdict] = (time.monotonic() - started for line in process.stdout if line.startswith("trainer: load-error"))
    return verdict, time.monotonic() - started


def main():
    environments, measured = [prepare(named_stacks()[name], print) for name in CELL], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trainer.py").write_text(TRAINER)
        for _ in range(ROUNDS):
            measured.append((plain(folder, environments), *ours(folder)))
            print("plain {:.1f} s, our verdict {:.1f} s, the whole {:.1f} s".format(*measured[-1]))
    ratios = (statistics.median(each[position] / each[0] for each in measured) for position in (1, 2))
    print("median: the verdict takes {:.2f} times as long as plain, and the whole {:.2f} times".format(*ratios))


if __name__ == "__main__":
    main()
