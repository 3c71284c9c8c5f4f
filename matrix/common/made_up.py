"""Values for a step of a JAX trainer. Each killed save needs a new process, which would compile the step again."""

from typing import Any

import jax
import numpy as np
from resuming import start_values


def as_after(tree: Any, steps: int) -> Any:
    def value(leaf: Any) -> Any:
        is_float = jax.numpy.issubdtype(leaf.dtype, np.floating)
        return (start_values(leaf.shape, 10 + steps) if is_float else np.full(leaf.shape, steps)).astype(leaf.dtype)

    return jax.tree_util.tree_map(value, tree)
