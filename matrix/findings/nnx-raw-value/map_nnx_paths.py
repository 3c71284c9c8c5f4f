"""Read an NNX checkpoint as NumPy, and match its arrays to today's tree by path.

The paths are compared without the wrappers that Flax versions add or drop.
"""

from pathlib import Path
from typing import Any

import jax
import nnx_training
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import nnx
from nnx_model import with_key_types

REQUIRES = ["flax.nnx", "optax"]
TOLERANCE = nnx_training.TOLERANCE
WRAPPERS = {"value", "raw_value", "rngs", "dropout"}


def save(directory: Path, part: str) -> Any:
    # For the same dropout masks on both sides of JAX 0.5, as in old_prng_setting.py.
    (directory / "partitionable").write_text(str(jax.config.jax_threefry_partitionable))
    return nnx_training.save(directory, part)


def plain(path: Any) -> tuple[str, ...]:
    names = [jax.tree_util.keystr((key,)).strip(".[]'") for key in path]
    # Up to Flax 0.10 an optimizer held its model.
    return tuple(name for name in (names[1:] if names[:2] == ["optimizer", "model"] else names) if name not in WRAPPERS)


def load(directory: Path, part: str) -> Any:
    jax.config.update("jax_threefry_partitionable", (directory / "partitionable").read_text() == "True")
    metadata = ocp.PyTreeCheckpointHandler().metadata(epath.Path(directory / "state"))
    as_numpy = jax.tree_util.tree_map(
        lambda _: ocp.RestoreArgs(restore_type=np.ndarray), getattr(metadata, "tree", metadata)
    )
    stored = ocp.PyTreeCheckpointer().restore(directory / "state", restore_args=as_numpy)
    arrays = {plain(path): array for path, array in jax.tree_util.tree_leaves_with_path(stored)}
    nodes = nnx_training.build(part, 2)
    target = {name: nnx.state(node) for name, node in nodes.items()}
    restored = jax.tree_util.tree_map_with_path(lambda path, _: jax.numpy.asarray(arrays[plain(path)]), target)
    return nnx_training.observe(nnx_training.merge_states(nodes, with_key_types(restored, target)))
