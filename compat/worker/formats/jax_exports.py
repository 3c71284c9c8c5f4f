"""Export a JAX tree for torch, and load one that torch exported."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..failures import require
from ..runtimes.jax_arrays import put
from .files import export_phase, flatten, nest_like, read_safetensors, write_safetensors
from .orbax import load_pytree, save_pytree, v1_api


def export_from_jax(directory: Path, tree: Any, live: bool, write: Callable[[dict[str, Any]], None]) -> None:
    """Save with Orbax, read that back, and hand the arrays to `write` by name. PRNG keys go as their data.

    With `live`, it gets the arrays in memory, which keep their order.
    """
    tree = jax.tree_util.tree_map(lambda x: jax.random.key_data(x) if str(x.dtype).startswith("key<") else x, tree)
    save_pytree(directory, tree)
    with export_phase():
        if not live:
            tree = load_pytree(directory, jax.tree_util.tree_map(lambda x: np.zeros(x.shape, x.dtype), tree))
        if jax.process_index() == 0:
            write({name: np.asarray(leaf) for name, leaf in flatten(tree).items()})


def put_like(values: Any, target: Any) -> Any:
    if not hasattr(target, "sharding") or values.shape != target.shape:
        return np.asarray(values)
    return put(np.asarray(values), target.sharding)


def save_jax_npz(directory: Path, tree: Any, live: bool = False) -> None:
    export_from_jax(directory, tree, live, lambda flat: np.savez(directory / "export.npz", **flat))


def load_jax_npz(directory: Path, target: Any) -> Any:
    with np.load(directory / "export.npz") as file:
        return nest_like(target, dict(file), put_like)


def save_jax_safetensors(directory: Path, tree: Any, index: bool = False, live: bool = False) -> None:
    import safetensors.numpy

    def write(flat: dict[str, Any]) -> None:
        write_safetensors(safetensors.numpy.save_file, flat, directory / "export", index)

    export_from_jax(directory, tree, live, write)


def load_jax_safetensors(directory: Path, target: Any) -> Any:
    import safetensors.flax

    return nest_like(target, read_safetensors(safetensors.flax.load_file, directory / "export"), put_like)


def probe_orbax_safetensors(action: str) -> None:
    require(["orbax.checkpoint.v1.options.CheckpointLayout.SAFETENSORS"])


def load_orbax_safetensors(directory: Path, target: Any) -> Any:
    """Read the file straight into a sharded target, with Orbax v1's safetensors layout."""
    v1, _, load = v1_api()
    with v1.Context(checkpoint_layout=v1.options.CheckpointLayout.SAFETENSORS):
        flat = load(next((directory / "export").glob("*.safetensors")), flatten(target))
    return nest_like(target, flat, lambda loaded, _: loaded)
