"""These bugs are planted around Orbax. A name's prefix says what the function gets and returns."""

import os

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.tree_util import tree_map


def is_array(leaf):
    return isinstance(leaf, jax.Array) and not str(leaf.dtype).startswith("key<") and leaf.size


def rebuilt(array, change):
    parts = change([np.array(shard.data) for shard in array.addressable_shards], array)
    buffers = [jax.device_put(part, shard.device) for part, shard in zip(parts, array.addressable_shards, strict=True)]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, buffers)


def where(part, condition, value):
    return np.where(condition(part), np.array(value, part.dtype), part) if part.dtype == np.float32 else part


def shards_one_bit_flipped(parts, _):
    parts[-1].reshape(-1).view(np.uint8)[-1] ^= 1
    return parts


def shards_swapped(parts, _):
    return parts[::-1]


def shards_one_replica_stale(parts, array):
    return [*parts[:-1], np.zeros_like(parts[-1])] if len(parts) > 1 and array.is_fully_replicated else parts


def shards_transposed(parts, _):
    return [part.T.reshape(part.shape) for part in parts]


def shards_shifted_by_one(parts, _):
    return [np.roll(part, 1) for part in parts]


def shards_last_row_zeroed(parts, array):
    if array.ndim > 1:
        parts[-1][-1] = 0
    return parts


def shards_byte_order(parts, _):
    return [part.byteswap() if part.dtype == np.int32 else part for part in parts]


def shards_nan_payload_lost(parts, _):
    return [where(part, np.isnan, np.nan) for part in parts]


def shards_negative_zero_lost(parts, _):
    return [where(part, lambda x: x == 0, 0) for part in parts]


def shards_infinity_clamped(parts, _):
    return [where(part, np.isposinf, np.finfo("float32").max) for part in parts]


def shards_subnormals_flushed(parts, _):
    return [where(part, lambda x: (x != 0) & (abs(x) < 1e-38), 0) for part in parts]


def shards_integers_through_float32(parts, _):
    return [part.astype("float32").astype("int32") if part.dtype == np.int32 else part for part in parts]


def shards_bfloat16_as_float16(parts, _):
    return [part.view("float16").astype(part.dtype) if part.dtype.name == "bfloat16" else part for part in parts]


def shards_of_other_processes_dropped(parts, _):
    return [np.zeros_like(part) for part in parts] if jax.process_index() else parts


def leaf_placement_ignored(leaf):
    return (
        jax.device_put(np.asarray(leaf), jax.local_devices()[0])
        if is_array(leaf) and leaf.is_fully_addressable
        else leaf
    )


def leaf_comes_back_as_numpy(leaf):
    return np.asarray(leaf) if is_array(leaf) and leaf.is_fully_addressable else leaf


def leaf_cast(leaf):
    return leaf.astype("float32") if is_array(leaf) and leaf.dtype.name == "bfloat16" else leaf


def leaf_scalar_gains_a_dimension(leaf):
    return leaf.reshape(1) if getattr(leaf, "shape", None) == () and not str(leaf.dtype).startswith("key<") else leaf


def leaf_python_number_off_by_one(leaf):
    return leaf + 1 if type(leaf) in (int, float, bool) else leaf


def leaf_string_changed(leaf):
    return leaf + " " if isinstance(leaf, str) else leaf


def tree_leaf_dropped(tree):
    return dict(list(tree.items())[1:])


def tree_leaf_invented(tree):
    return {**tree, "invented": 1}


def tree_tuple_becomes_list(tree):
    if isinstance(tree, dict):
        return {key: tree_tuple_becomes_list(child) for key, child in tree.items()}
    return list(tree) if type(tree) is tuple else tree


def tree_integer_keys_become_text(tree):
    return {str(k): tree_integer_keys_become_text(v) for k, v in tree.items()} if isinstance(tree, dict) else tree


def tree_load_raises(_):
    raise RuntimeError("planted")


def tree_load_dies(_):
    os.abort()


def save_writes_zeros(tree):
    return tree_map(lambda x: rebuilt(x, lambda parts, _: list(map(np.zeros_like, parts))) if is_array(x) else x, tree)


def save_raises(_):
    raise RuntimeError("planted")


def target_returned_unloaded(target):
    return target


def install(chosen):
    real_save, real_restore = ocp.Checkpointer.save, ocp.Checkpointer.restore

    def save(self, directory, *arguments, **options):
        if chosen().startswith("save_") and arguments:
            arguments = (globals()[chosen()](arguments[0]), *arguments[1:])
        return real_save(self, directory, *arguments, **options)

    def restore(self, *arguments, **options):
        tree, kind, bug = (
            real_restore(self, *arguments, **options),
            chosen().partition("_")[0],
            globals().get(chosen()),
        )
        if kind == "shards":
            return tree_map(lambda leaf: rebuilt(leaf, bug) if is_array(leaf) else leaf, tree)
        if kind == "target":
            return bug(options.get("item") or tree)
        return tree_map(bug, tree) if kind == "leaf" else bug(tree) if kind == "tree" else tree

    ocp.Checkpointer.save, ocp.Checkpointer.restore = save, restore
