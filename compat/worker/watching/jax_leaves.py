"""Name the leaves of a JAX step's arguments, and tell from their types, paths and shapes what each one is."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from .keras_steps import variables_of
from .trace import Role

Path = tuple[str, ...]
# This holds the path and the shape of each leaf that a gradient is taken of.
Trained = Sequence[tuple[Path, tuple[int, ...]]]

# An NNX variable gets the role of the first of these among its classes.
VARIABLES: dict[str, Role] = {
    "RngState": "random",
    "OptState": "optimizer",
    "MetricState": "metric",
    "Intermediate": "metric",
    "Perturbation": "metric",
    "Variable": "weights",
}
AVERAGES = re.compile(r"(?i)(?<![a-z])(ema|swa|avg|best)(?![a-z])|average|polyak")
WEIGHTS = re.compile(r"(?i)param|weight|model|theta|net")
BUFFERS = re.compile(
    r"(?i)batch_?stats|running_(mean|var)|bn_stat|frozen|backbone|pretrained|(?<![a-z])base(?![a-z])|teacher|target_(param|net|model)"
)
METRICS = re.compile(r"(?i)metric|accuracy|(loss|correct)_?(sum|total|mean|count)|(running|total|epoch|sum)_loss")


@dataclasses.dataclass
class Leaf:
    path: Path
    value: Any
    role: Role | None = None  # it is None while nothing has shown what the leaf is

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.value))


def leaves_of_call(function: Any, arguments: tuple[Any, ...], options: dict[str, Any], is_eager: bool) -> list[Leaf]:
    """Return the leaves of a call's arguments. A function that is not compiled may get its batch from around it."""
    named: dict[str, Any] = {f"argument {number}": each for number, each in enumerate(arguments)} | options
    with contextlib.suppress(TypeError, ValueError):
        named = dict(inspect.signature(function).bind(*arguments, **options).arguments)
    with contextlib.suppress(TypeError, ValueError):
        if is_eager and isinstance(function, functools.partial):
            named |= {"bound": function.args, **function.keywords}
        elif is_eager:
            named = {**(around := inspect.getclosurevars(function)).globals, **around.nonlocals, **named}
    keras, model = sys.modules.get("keras"), getattr(function, "__self__", None)
    if keras and isinstance(model, keras.Model) and isinstance(state := named.get("state"), tuple):
        values = (value for part in named.pop("state") for value in part)
        if sum(map(len, state)) == len(variables := variables_of(model)):
            found = [Leaf((name,), value, role) for (role, name, _), value in zip(variables, values)]
            return found + list(leaves_of(named))
    return [leaf for name, tree in named.items() for leaf in leaves_of(tree, (name,))]


def leaves_of(tree: Any, path: Path = (), role: Role | None = None) -> Iterator[Leaf]:
    """Yield the arrays and the numbers. Those inside an object of optax, NNX or Equinox have their role from it."""
    kinds = _kinds(tree)
    if "flax.Variable" in kinds or "flax.VariableState" in kinds:
        classes = [each.__name__ for each in getattr(tree, "type", type(tree)).__mro__]
        own: Role = next((VARIABLES[name] for name in classes if name in VARIABLES), VARIABLES["Variable"])
        value = tree.get_raw_value() if hasattr(type(tree), "get_raw_value") else getattr(tree, "raw_value", None)
        yield from leaves_of(tree.value if value is None else value, path, role or own)
        return
    if "flax.Object" in kinds or "flax.Pytree" in kinds:
        for keys, node in sys.modules["flax.nnx"].iter_graph(tree):
            if "flax.Variable" in _kinds(node):
                yield from leaves_of(node, (*path, *map(str, keys)), role)
        return
    if isinstance(tree, (jax.Array, np.ndarray, np.generic, int, float)):
        if not isinstance(tree, bool):
            yield Leaf(path, tree, "random" if is_key(tree) and role != "optimizer" else role)
        return
    if "jax.OptimizerState" in kinds:  # of jax.example_libraries, which packs each weight with its moments
        for number, (weight, *moments) in enumerate(tree.packed_state):
            yield from leaves_of(weight, (*path, "weight", str(number)), "weights")
            yield from leaves_of(moments, (*path, "moments", str(number)), "optimizer")
        return
    is_optax = any(kind.startswith("optax.") for kind in kinds)
    if is_optax or "equinox.State" in kinds:
        role = "schedule" if "optax.ScaleByScheduleState" in kinds else "optimizer" if is_optax else "weights"
    for keys, child in jax.tree_util.tree_flatten_with_path(tree, is_leaf=lambda node: node is not tree)[0]:
        if child is not tree:
            key = next(str(getattr(keys[0], name)) for name in ("key", "name", "idx") if hasattr(keys[0], name))
            yield from leaves_of(child, (*path, key), "schedule" if is_optax and "hyperparams" in key else role)


def _kinds(node: Any) -> set[str]:
    return {f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in type(node).__mro__}


def is_key(value: Any) -> bool:
    dtype, shape = str(getattr(value, "dtype", "")), np.shape(value)
    return dtype.startswith("key<") or (dtype == "uint32" and shape[-1:] == (2,) and len(shape) <= 2)


def assign_roles(leaves: Sequence[Leaf], trained: Trained, is_mapped: bool) -> None:
    """Give each leaf that has no role yet the one that its place or its name shows."""
    copies = _copies_of(trained, [leaf for leaf in leaves if leaf.role in (None, "weights")])
    likely = (path for path in copies if WEIGHTS.search(name := ".".join(path)) and not AVERAGES.search(name))
    weights = next(likely, next(iter(copies), None))
    for leaf in leaves:
        copy = next((path for path in copies if leaf.path[: len(path)] == path), None)
        is_scalar = len(leaf.shape) <= is_mapped
        if leaf.role not in (None, "weights"):
            continue
        if copy is not None and copy == weights:
            leaf.role = "weights"
        elif AVERAGES.search(leaf.path[0] if leaf.role else ".".join(copy or leaf.path)):
            leaf.role = "carried"
        elif leaf.role or BUFFERS.search(leaf.name):
            leaf.role = "weights"
        elif copy is not None:
            leaf.role = "mirror"
        elif METRICS.search(leaf.name):
            leaf.role = "metric"
        elif is_scalar and not np.issubdtype(jax.numpy.result_type(leaf.value), np.inexact):
            leaf.role = "counter"


def _copies_of(trained: Trained, leaves: Sequence[Leaf]) -> list[Path]:
    """Return the path of each subtree that has all the trained leaves."""
    shapes = {leaf.path: leaf.shape for leaf in leaves}

    def fits(path: Path, shape: tuple[int, ...], inner: Path) -> bool:
        is_named = any(not key.isdigit() for key in inner)  # under shard_map, a leaf has another shape
        return path in shapes and (is_named or shapes[path][max(0, len(shapes[path]) - len(shape)) :] == shape)

    first = trained[0][0] if trained else None
    starts = [path[: len(path) - len(first)] for path in shapes if first is not None and _ends_with(path, first)]
    return [start for start in starts if all(fits((*start, *path), shape, path) for path, shape in trained)]


def _ends_with(path: Path, end: Path) -> bool:
    return len(path) >= len(end) and path[len(path) - len(end) :] == end


def on_host(value: Any) -> Any:
    """Return the values as a step sees them, wherever they lie. Of an array over several processes, this one's."""
    value = getattr(value, "_base_array", value)  # `key_data` would be traced, if the step is being traced
    if isinstance(value, jax.Array) and not (value.is_fully_addressable or value.is_fully_replicated):
        return np.concatenate([np.asarray(shard.data) for shard in value.addressable_shards])
    if isinstance(value, (int, float)):
        return np.asarray(value, np.float64)
    found = np.asarray(value)
    return found.astype(jax.dtypes.canonicalize_dtype(found.dtype), copy=False) if found.dtype.kind in "fiu" else found
