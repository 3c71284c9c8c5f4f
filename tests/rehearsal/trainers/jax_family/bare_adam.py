"""Fit a curve with nothing but JAX and NumPy, Adam included."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

ap = argparse.ArgumentParser(description=__doc__)
ap.add_argument("out", type=Path)
ap.add_argument("--steps", type=int, default=1_000_000)
ap.add_argument("--flaw", choices=["wrong-pattern", "decay-restarted", "count-reset", "second-moment-only"])
args = ap.parse_args()
args.out.mkdir(parents=True, exist_ok=True)


def mse(w, x, y):
    return jnp.mean((jnp.tanh(x @ w[0] + w[1]) @ w[2] + w[3] - y) ** 2)


@jax.jit
def adam(w, m, v, t, lr, x, y):
    loss, g = jax.value_and_grad(mse)(w, x, y)
    t = t + 1
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
    w = jax.tree.map(lambda w, m, v: w - lr * m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8), w, m, v)
    return w, m, v, t, loss


init = np.random.default_rng(0)
w = [jnp.asarray(init.normal(0, 0.5, shape), jnp.float32) for shape in [(2, 10), (10,), (10, 1), (1,)]]
m = [jnp.zeros_like(a) for a in w]
v = [jnp.zeros_like(a) for a in w]
t, it0 = 0, 0

found = sorted(args.out.glob("ckpt-*.npz" if args.flaw == "wrong-pattern" else "ckpt_*.npz"))
if found:
    z = np.load(found[-1])
    w, m, v = ([z[f"{name}{i}"] for i in range(4)] for name in "wmv")
    it0 = int(z["it"])
    t = 0 if args.flaw == "count-reset" else it0
    if args.flaw == "second-moment-only":
        m = [np.zeros_like(a) for a in m]
    print("resuming from", found[-1].name)

for n, it in enumerate(range(it0, args.steps)):
    lr = 0.02 / (1 + 0.1 * (n if args.flaw == "decay-restarted" else it))
    x = np.random.default_rng(1000 + it).uniform(-2, 2, (16, 2)).astype(np.float32)
    w, m, v, t, loss = adam(w, m, v, t, lr, x, np.sin(x[:, :1]) * x[:, 1:])
    print(f"it {it:4d}  lr {lr:.5f}  loss {loss:.5f}")
    if (it + 1) % 5 == 0:
        arrays = {f"{name}{i}": a for name, group in {"w": w, "m": m, "v": v}.items() for i, a in enumerate(group)}
        np.savez(args.out / f"ckpt_{it + 1:07d}.npz", it=it + 1, **arrays)
