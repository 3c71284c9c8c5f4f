"""Make up a JAX trainer's state at a step, since each killed save would have to compile a real step again."""

from typing import Any

import jax
import numpy as np
from resuming import start_values


def make_up_state(tree: Any, steps: int) -> Any:
    def value(leaf: Any) -> Any:
        is_float = jax.numpy.issubdtype(leaf.dtype, np.floating)
        return (start_values(leaf.shape, 10 + steps) if is_float else np.full(leaf.shape, steps)).astype(leaf.dtype)

    return jax.tree_util.tree_map(value, tree)
