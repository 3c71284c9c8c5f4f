"""List the optimisers and wrappers of this optax, and build any of them from its signature."""

import functools
import inspect
import re
import unittest
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.tree_util import tree_map
from resuming import STEPS, arguments_for

RATE = 0.01
OPTIONS: dict[str, dict[str, Any]] = {
    "": {},
    "stateful": {"momentum": 0.9, "centered": True, "min_dim_size_to_factor": 4, "rank": 2, "key": 0},
    "bfloat16": {"mu_dtype": "bfloat16"},
}
# With these, a wrapper is in the middle of its period when the job is saved.
WRAPPER_OPTIONS = {"k": STEPS + 1, "patience": 1, "store_grad": True, "key": 0}
# These are given only where they are required.
REQUIRED = {
    **dict.fromkeys(("every_k_schedule", "max_consecutive_errors"), STEPS + 1),
    **dict.fromkeys(("max_backtracking_steps", "max_linesearch_steps"), 4),
    **dict.fromkeys(("clipping", "max_delta", "max_norm", "threshold", "l2_norm_clip"), 1.0),
    **dict.fromkeys(("decay", "gamma", "slow_step_size"), 0.9),
    **dict.fromkeys(("eta", "noise_multiplier"), 1e-4),
    **dict.fromkeys(("mask", "freeze_mask"), {"embed": False, "body": True, "head": False}),  # noqa: RUF024
    **dict.fromkeys(("should_transform_fn", "should_update_fn"), lambda step: step % 2 == 1),
    "learning_rate": RATE,
    "sync_period": 2,
    "seed": 0,
    "param_labels": lambda params: {name: "frozen" if name == "body" else "trained" for name in params},
    "measure_name": "size",
    "measure": lambda updates: tree_map(abs, updates),
    "f": lambda updates, params: updates,
}
INNER = ("inner", "opt", "optimizer", "base_optimizer", "fast_optimizer", "adv_optimizer", "tx")


def _size(params: Any) -> Any:
    return sum((leaf**2).sum() for leaf in jax.tree_util.tree_leaves(params))


def _required(function: Any) -> set[str]:
    return {name for name, each in inspect.signature(function).parameters.items() if each.default is each.empty}


@functools.cache
def _transformations() -> dict[str, Any]:
    """Return all that makes a transformation, but for the `scale_by` parts that the optimisers are made of."""
    found = {}
    for prefix, module in (("", optax), ("contrib.", getattr(optax, "contrib", None))):
        for name, each in vars(module).items() if module else ():
            is_part = name.startswith("scale") and "linesearch" not in name
            is_function = inspect.isfunction(each) or isinstance(each, functools.partial)
            if hasattr(each, "gradient_transformation"):
                found[prefix + name] = each
            elif is_function and not is_part and not name.startswith("_"):
                signature = inspect.signature(each)
                if "GradientTransformation" in str(signature.return_annotation) or _takes_a_rate(each):
                    found[prefix + name] = each
    return found


def _takes_a_rate(function: Any) -> bool:
    return any("learning_rate" in name for name in inspect.signature(function).parameters)


def optimizers() -> list[str]:
    whole = {name: each for name, each in _transformations().items() if not name.startswith("scale")}
    return [name for name, each in whole.items() if _takes_a_rate(each) and _required(each).isdisjoint(INNER)]


def wrappers() -> list[str]:
    """List what goes round an optimiser, and what follows one in a chain and has a state of its own."""
    return [name for name in sorted(_transformations().keys() - optimizers()) if not _is_stateless(name)]


def _is_stateless(name: str) -> bool:
    params = {layer: np.ones((2, 2), "float32") for layer in REQUIRED["mask"]}  # type: ignore[attr-defined]
    try:
        link = _call(name, WRAPPER_OPTIONS, {})
        return _required(_member(name)) <= REQUIRED.keys() and not jax.tree_util.tree_leaves(
            jax.eval_shape(link.init, params)
        )
    except Exception:  # its own trial says why
        return False


def _member(name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), optax)
    except AttributeError:
        raise unittest.SkipTest(f"optax {optax.__version__} has no {name}") from None


def _call(name: str, options: dict[str, Any], parts: dict[str, Any]) -> Any:
    function = _member(name)
    required = {key: each for key, each in {**REQUIRED, **parts}.items() if key in _required(function)}
    made = function(**arguments_for(function, {**required, **options}))
    return _with_one_example(made) if "l2_norm_clip" in required else made


def build_optimizer(name: str, learning_rate: Any, options: str = "") -> Any:
    return _call(name, {"learning_rate": learning_rate, **OPTIONS[options]}, {})


def build_wrapped(name: str, factory: Any, rate: Any) -> Any:
    """Put a wrapper round the optimiser that `factory` makes of a rate, or chain it to that optimiser."""
    function, inner = _member(name), factory(rate)
    parameters = inspect.signature(function).parameters
    for each in parameters.values():
        if each.kind == each.VAR_POSITIONAL:
            links = {"first": inner, "second": optax.ema(0.9)}
            return function(*(links.items() if "tuple" in str(each.annotation).lower() else links.values()))
    parts = {**dict.fromkeys(INNER, inner), "inner_factory": factory}
    parts["transforms"] = {"trained": inner, "frozen": optax.set_to_zero()}
    made = _call(name, WRAPPER_OPTIONS, parts)
    if "inner_factory" in parameters:
        return made(learning_rate=rate)
    if "slow_step_size" in parameters:
        return _with_slow_weights(made)
    if hasattr(made, "gradient_transformation"):
        return made.gradient_transformation()
    return optax.chain(inner, made) if _required(function).isdisjoint(parts) else made


def _with_one_example(private: Any) -> Any:
    """Differential privacy wants a gradient for each example, so it gets the batch's as that of a single one."""

    def update(gradients: Any, state: Any, params: Any = None) -> Any:
        return private.update(tree_map(lambda leaf: leaf[None], gradients), state, params)

    return optax.GradientTransformation(private.init, update)


def _with_slow_weights(lookahead: Any) -> Any:
    """Lookahead wants two sets of weights. The slow ones are kept beside its state, so the model has only one."""

    def init(params: Any) -> Any:
        return {"slow": params, "state": lookahead.init(optax.LookaheadParams.init_synced(params))}

    def update(gradients: Any, state: Any, params: Any) -> Any:
        updates, inner = lookahead.update(gradients, state["state"], optax.LookaheadParams(params, state["slow"]))
        return updates.fast, {"slow": optax.apply_updates(state["slow"], updates.slow), "state": inner}

    return optax.GradientTransformation(init, update)


class Demands(NamedTuple):
    arguments: tuple[str, ...] = ()  # those of `update`, beyond the usual three
    has_branches: bool = False  # JAX compiles a branch or a loop anew each time that it runs outside jit


def extra_arguments(names: tuple[str, ...], loss: Any, value: Any, gradients: Any) -> dict[str, Any]:
    known = {"value": value, "grad": gradients, "value_fn": loss, "obj_fn": loss}
    return {name: known[name] for name in names}


def demands(optimizer: Any, shapes: Any) -> Demands:
    """Find out by trial what a step needs. A line search, for one, needs the loss, and refuses any other argument."""

    def step(names: tuple[str, ...], params: Any) -> Any:
        more = extra_arguments(names, _size, _size(params), params)
        return optimizer.update(params, optimizer.init(params), params, **more)

    errors = []
    for names in ((), ("value",), ("value", "grad", "value_fn"), ("obj_fn",)):
        try:
            program = jax.make_jaxpr(functools.partial(step, names))(shapes)
        except (TypeError, ValueError) as error:
            errors.append(error)
        else:
            return Demands(names, bool(re.search(r"\b(cond|while|scan)\[", str(program))))
    raise errors[0]
