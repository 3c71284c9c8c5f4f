"""Save a folder of .npz files for each shard, as Mesh Transformer JAX did in the days of xmap.

NumPy stores bfloat16 as raw two-byte values, so the reader must know to view them. To load on fewer shards, it joins
neighbours along the dimension that was split.
"""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

REQUIRES = {"save": ["jax.experimental.maps.xmap"]}
SPLIT_DIMENSION = {"kernel": 1, "moment": 1, "embedding": 0}
FILES = (("kernel", "moment"), ("embedding",))


def whole(state: Any) -> Any:
    """Each array of `state` has a leading shard axis."""
    return {name: np.concatenate(np.asarray(array), SPLIT_DIMENSION[name]) for name, array in state.items()}


def save(directory: Path) -> Any:
    from jax.experimental.maps import xmap

    def initialise(seed: Any) -> Any:
        values = jnp.sin(seed + jnp.arange(6.0)).reshape(3, 2)
        return {"kernel": values.astype(jnp.bfloat16), "moment": values, "embedding": (values * 3).astype(jnp.bfloat16)}

    with jax.sharding.Mesh(np.array(jax.devices()), ("mp",)):
        mapped = xmap(initialise, in_axes=["shard", ...], out_axes=["shard", ...], axis_resources={"shard": "mp"})
        state = jax.device_get(mapped(10.0 * np.arange(jax.device_count())))
    for shard in range(jax.device_count()):
        (directory / f"shard_{shard}").mkdir()
        for number, names in enumerate(FILES):
            np.savez(directory / f"shard_{shard}/{number}.npz", *(state[name][shard] for name in names))
    return whole(state)


def load(directory: Path) -> Any:
    sharding = jax.sharding.NamedSharding(
        jax.sharding.Mesh(np.array(jax.devices()), ("mp",)), jax.sharding.PartitionSpec("mp")
    )
    folders = [directory / f"shard_{shard}" for shard in range(len(list(directory.glob("shard_*"))))]
    state = {}
    for number, names in enumerate(FILES):
        for position, name in enumerate(names):
            raw = [np.load(folder / f"{number}.npz")[f"arr_{position}"] for folder in folders]
            shards = np.stack([array.view(jnp.bfloat16) if array.dtype == "V2" else array for array in raw])
            joined = [np.concatenate(group, SPLIT_DIMENSION[name]) for group in np.split(shards, jax.device_count())]
            state[name] = jax.device_put(np.stack(joined), sharding)
    return whole(state)
