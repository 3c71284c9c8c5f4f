"""Fit a regression whose kernels and fixed global batch are sharded over all the devices that there are."""

import argparse
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import linen as nn
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

GLOBAL_BATCH, FEATURES, SAVE_EVERY = 16, 8, 5

cli = argparse.ArgumentParser(description=__doc__)
cli.add_argument("out", type=Path)
cli.add_argument("--steps", type=int, default=1_000_000)
cli.add_argument("--flaw", choices=["half-precision", "fresh-momentum", "stream-rewound"])
config = cli.parse_args()

mesh = Mesh(np.array(jax.devices()), ("fsdp",))
rows, everywhere = NamedSharding(mesh, P("fsdp")), NamedSharding(mesh, P())
network = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(4)])
tx = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.05, momentum=0.9))


def stream():
    source = np.random.RandomState(7)
    truth = source.randn(FEATURES, 4).astype("float32")
    while True:
        x = source.randn(GLOBAL_BATCH, FEATURES).astype("float32")
        yield x, np.sin(x @ truth)


def initialize(key):
    params = network.init(key, jnp.zeros((1, FEATURES)))
    return {"params": params, "opt": tx.init(params)}


def advance(state, x, y):
    loss, grads = jax.value_and_grad(lambda p: optax.l2_loss(network.apply(p, x), y).mean())(state["params"])
    updates, opt = tx.update(grads, state["opt"])
    return {"params": optax.apply_updates(state["params"], updates), "opt": opt}, loss


def save(step, state):
    if config.flaw == "half-precision":
        state = {**state, "params": jax.tree.map(lambda p: p.astype(jnp.bfloat16), state["params"])}
    manager.save(step, args=ocp.args.StandardSave(state))
    manager.wait_until_finished()


seed = jax.random.key(0)
layout = jax.tree.map(lambda leaf: rows if leaf.ndim == 2 else everywhere, jax.eval_shape(initialize, seed))
advance = jax.jit(advance, in_shardings=(layout, rows, rows), out_shardings=(layout, everywhere))
state = jax.jit(initialize, out_shardings=layout)(seed)

manager = ocp.CheckpointManager(config.out.resolve() / "checkpoints")
done = manager.latest_step() or 0
if done:
    target = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), state)
    restored = manager.restore(done, args=ocp.args.StandardRestore(target))
    state = {**state, "params": restored["params"]} if config.flaw == "fresh-momentum" else restored
else:
    save(0, state)

batches = itertools.islice(stream(), 0 if config.flaw == "stream-rewound" else done, None)
for step in range(done + 1, config.steps + 1):
    state, loss = advance(state, *jax.device_put(next(batches), rows))
    print(step, float(loss), flush=True)
    if step % SAVE_EVERY == 0:
        save(step, state)
manager.close()
