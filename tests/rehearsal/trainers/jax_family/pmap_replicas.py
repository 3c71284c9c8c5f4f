"""Train in epochs with a replica of the state, and a dropout key of its own, on each local device."""

import argparse
import pickle
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
from flax import jax_utils
from flax.training.common_utils import shard

STEPS_PER_EPOCH = 12


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dropout(0.3, deterministic=False)(nn.relu(nn.Dense(16)(x)))
        return nn.Dense(1)(x)[:, 0]


def main():
    ap = argparse.ArgumentParser(description=__doc__)
    ap.add_argument("--output_dir", type=Path, required=True)
    ap.add_argument("--steps", type=int, default=1_000_000)
    ap.add_argument("--flaw", choices=["optimizer-rebuilt", "keys-unreplicated", "epoch-restarted"])
    opts = ap.parse_args()
    opts.output_dir.mkdir(parents=True, exist_ok=True)
    latest = opts.output_dir / "latest.pkl"

    batch_size = 4 * jax.local_device_count()
    inputs = np.random.RandomState(0).rand(STEPS_PER_EPOCH * batch_size, 6).astype(np.float32)
    targets = inputs[:, 0] - 2 * inputs[:, 1]
    optimizer = optax.rmsprop(3e-3, momentum=0.8)
    params = Net().init({"params": jax.random.PRNGKey(0), "dropout": jax.random.PRNGKey(1)}, inputs[:1])
    opt_state = optimizer.init(params)
    dropout_rngs = jax.random.split(jax.random.PRNGKey(2), jax.local_device_count())
    global_step = epoch = position = 0

    if latest.exists():
        params, opt_state, dropout_rngs, global_step, epoch, position = pickle.loads(latest.read_bytes())
        if opts.flaw == "optimizer-rebuilt":
            opt_state = optimizer.init(params)
        elif opts.flaw == "keys-unreplicated":
            dropout_rngs = jax_utils.replicate(dropout_rngs[0])
        elif opts.flaw == "epoch-restarted":
            position = 0
    params, opt_state = jax_utils.replicate((params, opt_state))

    def train_step(params, opt_state, x, y, rng):
        rng, new_rng = jax.random.split(rng)
        loss, grads = jax.value_and_grad(lambda p: ((Net().apply(p, x, rngs={"dropout": rng}) - y) ** 2).mean())(params)
        updates, opt_state = optimizer.update(jax.lax.pmean(grads, "batch"), opt_state)
        return optax.apply_updates(params, updates), opt_state, jax.lax.pmean(loss, "batch"), new_rng

    p_train_step = jax.pmap(train_step, axis_name="batch", donate_argnums=(0, 1))
    while global_step < opts.steps:
        picked = np.random.RandomState(epoch).permutation(len(inputs)).reshape(STEPS_PER_EPOCH, -1)[position]
        x, y = shard((inputs[picked], targets[picked]))
        params, opt_state, loss, dropout_rngs = p_train_step(params, opt_state, x, y, dropout_rngs)
        global_step += 1
        epoch, position = (epoch + 1, 0) if position + 1 == STEPS_PER_EPOCH else (epoch, position + 1)
        print(f"Step... ({global_step} | Loss: {np.asarray(loss)[0]:.4f})")
        if global_step % 5 == 0:
            on_host = jax.device_get((*jax_utils.unreplicate((params, opt_state)), dropout_rngs))
            partial = latest.with_suffix(".tmp")
            partial.write_bytes(pickle.dumps((*on_host, global_step, epoch, position)))
            partial.replace(latest)


if __name__ == "__main__":
    main()
