"""Train a classifier with batch norm, dropout and averaged weights, and resume from the newest Orbax checkpoint."""

import argparse
import functools
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax.training import train_state


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(16, use_bias=False)(x)))
        return nn.Dense(3)(nn.Dropout(0.2, deterministic=not train)(x))


class TrainState(train_state.TrainState):
    batch_stats: dict
    ema_params: dict
    dropout_key: jax.Array


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state, batch):
    key, next_key = jax.random.split(state.dropout_key)

    def loss_fn(params):
        variables = {"params": params, "batch_stats": state.batch_stats}
        logits, changed = state.apply_fn(variables, batch["x"], True, rngs={"dropout": key}, mutable=["batch_stats"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean(), changed

    (loss, changed), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
    state = state.apply_gradients(grads=grads, batch_stats=changed["batch_stats"], dropout_key=next_key)
    return state.replace(ema_params=optax.incremental_update(state.params, state.ema_params, 0.1)), {"loss": loss}


@jax.jit
def eval_step(state, batch):
    logits = state.apply_fn({"params": state.ema_params, "batch_stats": state.batch_stats}, batch["x"], False)
    return jnp.mean(logits.argmax(-1) == batch["label"])


def get_batch(index):
    x = np.random.default_rng(index).normal(size=(8, 6)).astype(np.float32)
    return {"x": x, "label": x[:, :3].argmax(-1).astype(np.int32)}


def main(args):
    model = Classifier()
    variables = model.init(jax.random.PRNGKey(0), get_batch(0)["x"], False)
    state = TrainState.create(
        apply_fn=model.apply,
        tx=optax.adamw(optax.warmup_cosine_decay_schedule(1e-3, 1e-2, 10, 1000, 1e-4)),
        ema_params=jax.tree.map(jnp.copy, variables["params"]),
        dropout_key=jax.random.PRNGKey(1),
        **variables,
    )
    options = ocp.CheckpointManagerOptions(save_interval_steps=4, max_to_keep=1, enable_async_checkpointing=True)
    with ocp.CheckpointManager(args.workdir.resolve(), options=options) as manager:
        if manager.latest_step() is not None:
            fresh, state = state, manager.restore(manager.latest_step(), args=ocp.args.StandardRestore(state))
            if args.flaw == "ema_params":
                state = state.replace(ema_params=jax.tree.map(jnp.copy, state.params))
            elif args.flaw:
                state = state.replace(**{args.flaw: getattr(fresh, args.flaw)})
        for step in range(int(state.step) + 1, args.steps + 1):
            state, metrics = train_step(state, get_batch(step))
            if step % 3 == 0:
                print(f"step {step}: loss {metrics['loss']:.4f}, accuracy {eval_step(state, get_batch(0)):.2f}")
            manager.save(step, args=ocp.args.StandardSave(state))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--flaw", choices=["batch_stats", "ema_params", "opt_state", "dropout_key"])
    main(parser.parse_args())
