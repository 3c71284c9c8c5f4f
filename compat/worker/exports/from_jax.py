"""The first hop of a route out of JAX, and the last of one into it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..integrations.pytree import load_pytree, save_pytree
from ..runtimes.jax_arrays import put
from .files import exporting, flatten


def export_from_jax(directory: Path, tree: Any, live: bool, write: Callable[[dict[str, Any]], None]) -> None:
    """With `live`, from the arrays in memory, which keep their order. No route has a type for PRNG keys."""
    tree = jax.tree_util.tree_map(lambda x: jax.random.key_data(x) if str(x.dtype).startswith("key<") else x, tree)
    save_pytree(directory, tree)
    with exporting():
        if not live:
            tree = load_pytree(directory, jax.tree_util.tree_map(lambda x: np.zeros(x.shape, x.dtype), tree))
        if jax.process_index() == 0:
            write({name: np.asarray(leaf) for name, leaf in flatten(tree).items()})


def put_like(values: Any, target: Any) -> Any:
    if not hasattr(target, "sharding") or values.shape != target.shape:
        return np.asarray(values)
    return put(np.asarray(values), target.sharding)
