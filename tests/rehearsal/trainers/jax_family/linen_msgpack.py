"""Train a next-token model with one jitted function for the gradients and another for the update."""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
import optax
from flax import linen as nn
from flax import serialization
from flax.training.train_state import TrainState

TEXT = np.random.default_rng(3).integers(0, 12, size=(101, 4, 7), dtype=np.int32)


class Bigram(nn.Module):
    def setup(self):
        self.embed = nn.Embed(12, 8)
        self.head = nn.Dense(12)

    def __call__(self, tokens):
        return self.head(nn.gelu(self.embed(tokens)))


@jax.jit
def apply_model(state, tokens):
    def loss_of(params):
        logits = state.apply_fn({"params": params}, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    return jax.value_and_grad(loss_of)(state.params)


@jax.jit
def update_model(state, grads):
    return state.apply_gradients(grads=grads)


class Experiment:
    def __init__(self, folder, resume, flaw):
        self.file, self.log = folder / "state.msgpack", folder / "log.jsonl"
        folder.mkdir(parents=True, exist_ok=True)
        first_rate = 2e-2 if resume and flaw == "warmup-skipped" else 1e-3
        params = Bigram().init(jax.random.key(0), TEXT[0])["params"]
        tx = optax.adam(optax.linear_schedule(first_rate, 2e-2, transition_steps=50))
        self.run = {"state": TrainState.create(apply_fn=Bigram().apply, params=params, tx=tx), "cursor": 0, "mean": 0.0}
        if resume:
            self.load(flaw)

    def load(self, flaw):
        saved = serialization.msgpack_restore(self.file.read_bytes())
        if flaw == "warmup-again":
            saved["state"]["opt_state"]["1"]["count"] = np.zeros((), np.int32)
        if flaw == "batch-repeated":
            saved["cursor"] -= 1
        if flaw == "mean-loss-reset":
            saved["mean"] = 0.0
        self.run = serialization.from_state_dict(self.run, saved)

    def train(self, steps):
        run = self.run
        while run["state"].step < steps:
            loss, grads = apply_model(run["state"], TEXT[run["cursor"] % len(TEXT)])
            run["state"] = update_model(run["state"], grads)
            run["cursor"] += 1
            run["mean"] = 0.9 * run["mean"] + 0.1 * float(loss)
            with self.log.open("a") as log:
                print(json.dumps({"step": int(run["state"].step), "loss": float(loss)}), file=log)
            if run["state"].step % 4 == 0:
                self.file.write_bytes(serialization.to_bytes(run))


if __name__ == "__main__":
    p = argparse.ArgumentParser(description=__doc__)
    p.add_argument("folder", type=Path)
    p.add_argument("--resume", action="store_true")
    p.add_argument("--steps", type=int, default=1_000_000)
    p.add_argument("--flaw", choices=["warmup-skipped", "warmup-again", "batch-repeated", "mean-loss-reset"])
    a = p.parse_args()
    Experiment(a.folder, a.resume, a.flaw).train(a.steps)
