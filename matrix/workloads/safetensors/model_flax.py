"""Run the model of model_across in Flax, and convert its weights to and from torch's layout."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

WIDTH, HEADS = 8, 2
PROJECTIONS = ("query", "key", "value")


class Model(nn.Module):
    @nn.compact
    def __call__(self, tokens: Any) -> Any:
        x = nn.Conv(WIDTH, (3,), name="conv")(nn.Embed(10, WIDTH, name="embed")(tokens))
        x = nn.LayerNorm(epsilon=1e-5, name="norm")(x)
        return nn.Dense(WIDTH, name="dense")(x + nn.MultiHeadDotProductAttention(HEADS, name="attention")(x, x))


def export(tokens: Any) -> tuple[dict[str, Any], Any]:
    generator = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: Model().init(jax.random.PRNGKey(0), tokens))["params"]
    params = jax.tree_util.tree_map(lambda leaf: generator.normal(0, 0.4, leaf.shape).astype("float32"), shapes)
    attention = params["attention"]
    weights = {
        "embed.weight": params["embed"]["embedding"],
        "conv.weight": params["conv"]["kernel"].transpose(2, 1, 0),
        "norm.weight": params["norm"]["scale"],
        "dense.weight": params["dense"]["kernel"].T,
        "attention.in_proj_weight": np.concatenate(
            [attention[p]["kernel"].reshape(WIDTH, WIDTH).T for p in PROJECTIONS]
        ),
        "attention.in_proj_bias": np.concatenate([attention[p]["bias"].reshape(WIDTH) for p in PROJECTIONS]),
        "attention.out_proj.weight": attention["out"]["kernel"].reshape(WIDTH, WIDTH).T,
        "attention.out_proj.bias": attention["out"]["bias"],
        **{f"{layer}.bias": params[layer]["bias"] for layer in ("conv", "norm", "dense")},
    }
    return weights, np.asarray(jax.jit(Model().apply)({"params": params}, tokens))


def run(weights: dict[str, Any], tokens: Any) -> Any:
    kernels, biases = (np.split(weights[f"attention.in_proj_{part}"], 3) for part in ("weight", "bias"))
    attention = {
        name: {"kernel": kernel.T.reshape(WIDTH, HEADS, -1), "bias": bias.reshape(HEADS, -1)}
        for name, kernel, bias in zip(PROJECTIONS, kernels, biases)
    }
    out = weights["attention.out_proj.weight"].T.reshape(HEADS, -1, WIDTH)
    params = {
        "embed": {"embedding": weights["embed.weight"]},
        "conv": {"kernel": weights["conv.weight"].transpose(2, 1, 0), "bias": weights["conv.bias"]},
        "norm": {"scale": weights["norm.weight"], "bias": weights["norm.bias"]},
        "dense": {"kernel": weights["dense.weight"].T, "bias": weights["dense.bias"]},
        "attention": {**attention, "out": {"kernel": out, "bias": weights["attention.out_proj.bias"]}},
    }
    return np.asarray(jax.jit(Model().apply)({"params": params}, tokens))
