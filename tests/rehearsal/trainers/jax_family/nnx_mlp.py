"""Train an NNX model with dropout, and save it with its optimiser and metrics in a folder for each step."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx


class MLP(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs):
        self.hidden = nnx.Linear(5, width, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)
        self.output = nnx.Linear(width, 2, rngs=rngs)

    def __call__(self, x):
        return self.output(self.dropout(nnx.silu(self.hidden(x))))


def loss_fn(model: MLP, batch: dict):
    logits = model(batch["features"])
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch["labels"]).mean(), logits


@nnx.jit
def train_step(model: MLP, optimizer: nnx.Optimizer, metrics: nnx.MultiMetric, batch: dict):
    (loss, logits), grads = nnx.value_and_grad(loss_fn, has_aux=True)(model, batch)
    metrics.update(loss=loss, logits=logits, labels=batch["labels"])
    optimizer.update(model, grads)


def load_batch(step: int) -> dict:
    features = np.random.default_rng([11, step]).standard_normal((8, 5), dtype=np.float32)
    return {"features": features, "labels": (features.sum(axis=1) > 0).astype(np.int32)}


def train(output_dir: Path, restore_from: Path | None, steps: int, flaw: str | None):
    model = MLP(16, rngs=nnx.Rngs(params=0, dropout=1))
    optimizer = nnx.Optimizer(model, optax.adamw(5e-3), wrt=nnx.Param)
    metrics = nnx.MultiMetric(accuracy=nnx.metrics.Accuracy(), loss=nnx.metrics.Average("loss"))
    parts = {"model": model, "optimizer": optimizer, "metrics": metrics}
    kept = nnx.Not(nnx.RngState) if flaw == "no-rng-state" else ...

    def snapshot():
        return {name: nnx.state(part, kept) for name, part in parts.items()}

    with ocp.StandardCheckpointer() as checkpointer:
        start = 0
        if restore_from:
            start = int(restore_from.name.removeprefix("step_"))
            for name, state in checkpointer.restore(restore_from.resolve(), snapshot()).items():
                if flaw != f"no-{name}":
                    nnx.update(parts[name], state)
        for step in range(start + 1, steps + 1):
            train_step(model, optimizer, metrics, load_batch(step))
            if step % 5 == 0:
                print(step, {name: round(float(value), 4) for name, value in metrics.compute().items()})
                checkpointer.save(output_dir.resolve() / f"step_{step}", snapshot(), force=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", type=Path, required=True)
    parser.add_argument("--restore-from", type=Path)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--flaw", choices=["no-rng-state", "no-optimizer", "no-metrics"])
    train(**vars(parser.parse_args()))
