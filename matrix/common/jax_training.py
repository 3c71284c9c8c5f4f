"""Give the JAX trainers their optimisers, and split their arrays over all devices."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import tree_map
from optax_optimizers import RATE, build_optimizer, build_wrapped
from resuming import start_values


def make_optimizer(name: str, wrap: str = "", schedule: str = "", options: str = "") -> Any:
    def factory(learning_rate: Any) -> Any:
        return build_optimizer(name, learning_rate, options)

    rate = optax.warmup_cosine_decay_schedule(0.002, RATE, 2, 12) if schedule else RATE
    if wrap == "masked-chain":
        decay = optax.add_decayed_weights(0.1, mask=lambda params: tree_map(lambda leaf: leaf.ndim > 1, params))
        return optax.chain(optax.clip_by_global_norm(1.0), decay, factory(rate))
    return build_wrapped(wrap, factory, rate) if wrap else factory(rate)


def loss_of(logits: Any, labels: Any) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), labels).mean()


def fill_shapes(shapes: Any, seed: int) -> Any:
    return tree_map(lambda leaf: start_values(leaf.shape, seed).astype(leaf.dtype), shapes)


def sharding_for(shape: Any, split: str = "last") -> Any:
    """An array that does not divide is replicated, and so are the two words of a key."""
    spec = [None] * len(shape)
    axis = {"first": 0, "last": -1}[split]
    if shape not in ((), (2,)) and shape[axis] % jax.device_count() == 0:
        spec[axis] = "devices"  # type: ignore[call-overload]
    return NamedSharding(Mesh(np.array(jax.devices()), ("devices",)), PartitionSpec(*spec))


def is_typed_key(leaf: Any) -> bool:
    return str(getattr(leaf, "dtype", "")).startswith("key<")


def to_devices(tree: Any, split: str = "last") -> Any:
    def place(leaf: Any) -> Any:
        if is_typed_key(leaf):
            return jax.random.wrap_key_data(place(jax.random.key_data(leaf)))
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding_for(array.shape, split), lambda at: array[(*at, ...)])

    return tree_map(place, tree)


def keep_sharding(tree: Any, split: str = "last") -> Any:
    """Keep each array split as it was, when called at the end of a compiled step."""
    return tree_map(lambda leaf: jax.lax.with_sharding_constraint(leaf, sharding_for(leaf.shape, split)), tree)


def on_host(tree: Any) -> Any:
    """Return the tree as NumPy arrays, each of them whole in every process. NumPy has no typed keys, so they stay."""
    leaves, structure = jax.tree_util.tree_flatten(tree)
    if not all(getattr(leaf, "is_fully_addressable", True) for leaf in leaves):
        leaves = [leaf.addressable_data(0) for leaf in _replicate()(leaves)]
    return structure.unflatten([leaf if is_typed_key(leaf) else np.array(leaf) for leaf in leaves])


@functools.cache
def _replicate() -> Any:
    return jax.jit(lambda leaves: leaves, out_shardings=sharding_for(()))


def by_path(tree: Any) -> dict[str, Any]:
    """Return the leaves by path. The containers are left out, since their classes differ between versions."""
    pairs = jax.tree_util.tree_leaves_with_path(on_host(tree))
    return {".".join(jax.tree_util.keystr((key,)).strip(".[]'") for key in path): leaf for path, leaf in pairs}


def draw_from(key_data: Any) -> Any:
    return np.asarray(jax.random.uniform(on_host(key_data), (4,)))
