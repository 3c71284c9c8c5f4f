"""Train an Equinox denoiser. A checkpoint is a line of JSON, followed by the serialised leaves."""

import argparse
import json
import pathlib

import equinox as eqx
import jax
import jax.random as jr
import numpy as np
import optax


class Denoiser(eqx.Module):
    mlp: eqx.nn.MLP
    noise: float

    def __call__(self, x, key):
        return self.mlp(x + self.noise * jr.normal(key, x.shape))


@eqx.filter_value_and_grad
def reconstruction_error(model, xs, key):
    return ((jax.vmap(model)(xs, jr.split(key, len(xs))) - xs) ** 2).mean()


def dataloader(rng, batch_size):
    points = np.sin(np.arange(256 * 4, dtype=np.float32)).reshape(256, 4)
    while True:
        yield points[rng.choice(len(points), batch_size, replace=False)]


def main(out, load=None, steps=1_000_000, flaw=None, batch_size=8, save_every=4, seed=5678):
    model_key, key = jr.split(jr.PRNGKey(seed))
    model = Denoiser(eqx.nn.MLP(4, 4, width_size=12, depth=1, key=model_key), noise=0.3)
    optim = optax.adabelief(3e-3)
    opt_state = optim.init(eqx.filter(model, eqx.is_array))
    rng, step = np.random.default_rng(seed), 0

    if load is not None:
        with load.open("rb") as f:
            header = json.loads(f.readline())
            saved_model, saved_opt_state, saved_key = eqx.tree_deserialise_leaves(f, (model, opt_state, key))
        step = header["step"]
        model = model if flaw == "model" else saved_model
        opt_state = opt_state if flaw == "opt-state" else saved_opt_state
        key = key if flaw == "key" else saved_key
        if flaw != "generator":
            rng.bit_generator.state = header["rng"]

    @eqx.filter_jit
    def make_step(model, opt_state, xs, key):
        loss, grads = reconstruction_error(model, xs, key)
        updates, opt_state = optim.update(grads, opt_state)
        return loss, eqx.apply_updates(model, updates), opt_state

    out.mkdir(parents=True, exist_ok=True)
    loader = dataloader(rng, batch_size)
    while step < steps:
        key, subkey = jr.split(key)
        loss, model, opt_state = make_step(model, opt_state, next(loader), subkey)
        step += 1
        print(f"step={step}, loss={loss.item()}")
        if step % save_every == 0:
            with (out / f"denoiser-{step}.eqx").open("wb") as f:
                f.write(json.dumps({"step": step, "rng": rng.bit_generator.state}).encode() + b"\n")
                eqx.tree_serialise_leaves(f, (model, opt_state, key))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--load", type=pathlib.Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--flaw", choices=["model", "opt-state", "key", "generator"])
    main(**vars(parser.parse_args()))
