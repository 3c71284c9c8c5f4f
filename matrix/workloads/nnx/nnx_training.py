"""Save NNX state as `nnx.state` gives it. `part` chooses a Linear layer, a model with dropout, or an optimizer.

A dropout key is stored as its data, or with `typed_keys` as it is.
"""

from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from nnx_model import BATCH, Model, adamw, linear, train_step, weights, with_key_types, without_key_types
from orbax_files import read, write

REQUIRES = ["flax.nnx", "optax"]
SHARES_RANKS = True
TOLERANCE = {"next_output": (1e-4, 1e-6), "next_step/*": (1e-4, 1e-6)}


def build(part: str, seed: int) -> dict[str, Any]:
    model = Model(seed) if part == "dropout" else linear(seed)
    return {"model": model, "optimizer": adamw(model)} if part == "optimizer" else {"model": model}


def observe(nodes: dict[str, Any]) -> Any:
    model = nodes["model"]
    layer = getattr(model, "linear", model)
    found = {"weights": weights(layer), "next_output": layer(BATCH)}
    if hasattr(model, "dropout"):
        found["next_draw"] = np.asarray(model.dropout(np.ones(32, "float32"))) > 0
    if "optimizer" in nodes:
        found["step"] = int(nodes["optimizer"].step[...])
        train_step(model, nodes["optimizer"])
        found["next_step"] = weights(layer)
    return found


def save(directory: Path, part: str, typed_keys: bool = False) -> Any:
    nodes = build(part, 1)
    if part == "optimizer":
        train_step(**nodes)
    if part == "dropout":
        nodes["model"].dropout(BATCH)
    state = {name: nnx.state(node) for name, node in nodes.items()}
    write(directory, state if typed_keys else without_key_types(state))
    return observe(nodes)


def load(directory: Path, part: str, typed_keys: bool = False) -> Any:
    nodes = build(part, 2)
    target = {name: nnx.state(node) for name, node in nodes.items()}
    if typed_keys:
        return observe(merge_states(nodes, read(directory, target)))
    return observe(merge_states(nodes, with_key_types(read(directory, without_key_types(target)), target)))


def merge_states(nodes: dict[str, Any], states: dict[str, Any]) -> dict[str, Any]:
    nodes = {name: nnx.merge(nnx.split(node)[0], states[name]) for name, node in nodes.items()}
    # Up to Flax 0.10 an optimizer holds the model that it updates.
    return {**nodes, "model": getattr(nodes.get("optimizer"), "model", nodes["model"])}
