"""Find the training steps of a JAX program: the outermost compiled calls that take a gradient or update with optax.

What a function does shows while JAX traces it, which is before its arguments can be donated.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import sys
import threading
import types
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .jax_leaves import Leaf, Trained, assign_roles, leaves_of, leaves_of_call, on_host
from .recorder import RECORDER, WITH_ROWS, digest, guarded
from .surroundings import note_surroundings
from .trace import Role

NOTED_EACH_STEP = ("data", "random", "schedule", "counter")


@dataclasses.dataclass(eq=False)
class Behaviour:
    """This is what a function has been seen to do."""

    trained: Trained | None = None  # it is set if the function takes a gradient
    updates: bool = False
    carried: set[str] = dataclasses.field(default_factory=set)  # these arguments were results of earlier calls


@dataclasses.dataclass
class Call:
    function: Any
    behaviour: Behaviour
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    is_mapped: bool  # under pmap, each array has one more axis, for the devices
    is_dry: bool = False  # it only traces
    is_eager: bool = False
    leaves: list[Leaf] | None = None  # it is set once the call counts as part of a step
    prefix: str = ""


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []


class JaxWatcher:
    """A step lasts until a function that took a gradient in it comes again, after an update."""

    def __init__(self) -> None:
        self.uses_optax = False
        self._thread = _ThisThread()
        self._in_step: Counter[Behaviour] = Counter()
        self._done: set[Behaviour] = set()  # an update has followed these
        self._trained: Trained = ()
        self._results: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._digests: dict[str, tuple[Any, str]] = {}

    @property
    def is_in_a_call(self) -> bool:
        return bool(self._thread.calls)

    def run(self, call: Call, run: Callable[[], Any]) -> Any:
        calls = self._thread.calls
        calls.append(call)
        try:
            self._spread(call.behaviour)
            result = run()
        finally:
            calls.pop()
        if call.leaves is not None:
            self._finish(call, result)
        return result

    @guarded
    def _spread(self, behaviour: Behaviour) -> None:
        """Credit the outer functions with what an inner one does, since its trace may be cached and not run again."""
        for outer in self._thread.calls:
            outer.behaviour.updates |= behaviour.updates
            if outer.behaviour.trained is None:
                outer.behaviour.trained = behaviour.trained
        call = self._thread.calls[0]
        known = call.behaviour
        if call.leaves is None and not call.is_dry and (known.trained is not None or (known.updates and RECORDER.step)):
            leaves = leaves_of_call(call.function, call.arguments, call.options, call.is_eager)
            call.is_dry = any(isinstance(leaf.value, jax.core.Tracer) for leaf in leaves)
            if not call.is_dry:
                call.leaves = leaves
                self._begin(call, leaves)

    def _begin(self, call: Call, leaves: list[Leaf]) -> None:
        behaviour = call.behaviour
        self._trained = self._trained if behaviour.trained is None else behaviour.trained
        assign_roles(leaves, self._trained, call.is_mapped)
        if behaviour.trained is None:  # its other arguments are the gradients, and the weights again
            leaves[:] = [leaf for leaf in leaves if leaf.role in ("optimizer", "schedule", "weights")]
        if is_first := behaviour.trained is not None and (behaviour in self._done or not RECORDER.step):
            weights = [leaf.value for leaf in leaves if leaf.role == "weights"]
            RECORDER.begin_step(lambda: _describe(call, self._trained))
            self._in_step, self._done = Counter(), set()
            RECORDER.note_sample(weights, np.size, on_host)
            RECORDER.stop_if_ordered()
        self._in_step[behaviour] += 1
        number, times = list(self._in_step).index(behaviour) + 1, self._in_step[behaviour]
        call.prefix = f"{getattr(call.function, '__name__', 'function')} #{number}: " * (
            number > 1
        ) + f"call {times}: " * (times > 1)
        for leaf in leaves:
            self._note(call, leaf, is_whole=bool(RECORDER.orders.get("before")) and times == 1)
        if is_first and RECORDER.orders.get("surroundings"):
            note_surroundings(next((leaf.shape[0] for leaf in leaves if not leaf.role and leaf.shape), None))

    def _note(self, call: Call, leaf: Leaf, is_whole: bool) -> None:
        if self._results.get(id(leaf.value)) is leaf.value:
            call.behaviour.carried.add(leaf.name)
        is_scalar = len(leaf.shape) <= call.is_mapped
        is_carried = leaf.name in call.behaviour.carried
        role: Role = leaf.role or ("carried" if is_carried else "schedule" if is_scalar else "data")
        name = call.prefix + leaf.name
        RECORDER.name(role, name)
        if is_whole:
            RECORDER.record("before", role, name, _whole(leaf.value, call.is_mapped))
        if role in ("schedule", "counter") and is_scalar:
            RECORDER.note(role, name, json.dumps(float(on_host(leaf.value).reshape(-1)[0])))
        elif role in NOTED_EACH_STEP:
            RECORDER.note(role, name, self._digest(name, leaf.value))
        if role == "data" and WITH_ROWS:
            values = on_host(leaf.value)
            RECORDER.note_rows(name, list(map(digest, np.concatenate(values) if call.is_mapped else values)))

    def _digest(self, name: str, value: Any) -> str:
        """Hash an array of JAX only once, since a whole data set or a frozen model may be passed to every step."""
        if not _has_weak_references(value):
            return digest(on_host(value))
        if name not in self._digests or self._digests[name][0]() is not value:
            self._digests[name] = weakref.ref(value), digest(on_host(value))
        return self._digests[name][1]

    @guarded
    def _finish(self, call: Call, result: Any) -> None:
        results = list(leaves_of(result))
        self._results.update({id(each.value): each.value for each in results if _has_weak_references(each.value)})
        if call.behaviour.trained is not None and (loss := _loss_among(results, call)) is not None:
            RECORDER.note_loss(loss)
        if RECORDER.orders.get("after"):
            for leaf in _updated_weights(call, results, self._trained):
                RECORDER.record("after", "weights", call.prefix + leaf.name, _whole(leaf.value, call.is_mapped))
        if call.behaviour.updates or not self.uses_optax:
            self._done |= self._in_step.keys()
            RECORDER.end_update()


def _has_weak_references(value: Any) -> bool:
    return isinstance(value, jax.Array) and bool(type(value).__weakrefoffset__)


def _whole(value: Any, is_mapped: bool) -> Any:
    """Return what to record of a leaf: one array however it is sharded, and one replica if all are the same."""
    value = getattr(value, "_base_array", value)
    if isinstance(value, jax.Array) and not (value.is_fully_addressable or value.is_fully_replicated):
        return value
    whole = on_host(value)
    is_replicated = is_mapped and whole.ndim and len({digest(replica) for replica in whole}) == 1
    return whole[0] if is_replicated else whole


def _loss_among(results: list[Leaf], call: Call) -> float | None:
    """Return the result that is called a loss, or else the first number that is no part of the state."""
    state = {leaf.path[-1] for leaf in call.leaves or () if leaf.role and not leaf.path[-1].isdigit()}
    numbers = [
        leaf
        for leaf in results
        if not leaf.role and len(leaf.shape) <= call.is_mapped and state.isdisjoint(leaf.path[-1:])
        if jax.numpy.issubdtype(jax.numpy.result_type(leaf.value), jax.numpy.floating)
    ]
    found = next((leaf for leaf in numbers if "loss" in leaf.name.lower()), next(iter(numbers), None))
    return float(on_host(found.value).mean(dtype=np.float64)) if found else None


def _updated_weights(call: Call, results: list[Leaf], trained: Trained) -> list[Leaf]:
    """Return the weights among a call's results, or else in its arguments, which NNX changes in place."""
    if not call.behaviour.updates and WATCHER.uses_optax:
        return []
    results = [Leaf(("the result", *leaf.path), leaf.value, leaf.role) for leaf in results]
    assign_roles(results, trained, call.is_mapped)
    if found := [leaf for leaf in results if leaf.role == "weights"]:
        return found
    again = leaves_of_call(call.function, call.arguments, call.options, call.is_eager)
    earlier = {id(leaf.value) for leaf in call.leaves or ()}
    return [leaf for leaf in again if leaf.role == "weights" and id(leaf.value) not in earlier]


def _describe(call: Call, trained: Trained) -> tuple[int, int, str, int]:
    nnx = sys.modules.get("flax.nnx")
    framework = "nnx" if nnx and any(isinstance(each, nnx.Module) for each in call.arguments) else "jax"
    size = sum(2 * int(np.prod(shape)) for _, shape in trained)
    return jax.process_index() or int(os.environ.get("RANK", 0)), jax.local_device_count(), framework, size


WATCHER = JaxWatcher()
# JAX caches a trace for a function, whoever compiles it, so what the function does is kept for it too.
_behaviours: weakref.WeakKeyDictionary[Any, dict[Any, Behaviour]] = weakref.WeakKeyDictionary()


def _behaviours_of(function: Any) -> dict[Any, Behaviour]:
    """Return a function's behaviour for each setting of its switches, such as `train=False`."""
    with contextlib.suppress(TypeError):
        return _behaviours.setdefault(function, {})
    return {}


def _run(function: Any, behaviours: dict[Any, Behaviour], run: Any, arguments: Any, options: Any, **how: bool) -> Any:
    switches = tuple(each for each in (*arguments, *options.values()) if isinstance(each, (bool, str)))
    behaviour = behaviours.setdefault(switches, Behaviour())
    call = Call(function, behaviour, arguments, options, how.get("is_mapped", False), how.get("is_dry", False))
    return WATCHER.run(call, lambda: run(*arguments, **options))


class Compiled:
    """This stands in for what `jit` or `pmap` returned, and for each stage of compiling it ahead of time."""

    def __init__(self, target: Any, function: Any, behaviours: dict[Any, Behaviour], is_mapped: bool) -> None:
        self._watched = target, function, behaviours, is_mapped
        self.__doc__, self.__module__ = target.__doc__, getattr(target, "__module__", "")

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        target, function, behaviours, is_mapped = self._watched
        return _run(function, behaviours, target, arguments, options, is_mapped=is_mapped)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        target, function, behaviours, is_mapped = object.__getattribute__(self, "_watched")
        found = getattr(target, name)
        if name not in ("trace", "lower", "compile", "eval_shape"):
            return found

        def run_stage(*arguments: Any, **options: Any) -> Any:
            stage = _run(function, behaviours, found, arguments, options, is_dry=True)
            return stage if name == "eval_shape" else Compiled(stage, function, behaviours, is_mapped)

        return run_stage

    def __reduce_ex__(self, protocol: Any) -> Any:
        return next, (iter([self._watched[0]]),)

    def __deepcopy__(self, memo: Any) -> Compiled:
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._watched[0])


def _watch_compiler(module: Any, name: str) -> None:
    compiler = getattr(module, name)

    @functools.wraps(compiler)
    def compile_watched(*arguments: Any, **options: Any) -> Any:
        function = arguments[0] if arguments else options.get("fun", options.get("f"))
        if not callable(function):  # it is used as a decorator with options
            return lambda function: compile_watched(function, **options)
        return Compiled(compiler(*arguments, **options), function, _behaviours_of(function), "pmap" in name)

    setattr(module, name, compile_watched)


def _watch_gradient(name: str) -> None:
    transform = getattr(jax, name)

    @functools.wraps(transform)
    def transform_watched(fun: Any, argnums: Any = 0, *more: Any, **settings: Any) -> Any:
        gradient = transform(fun, argnums, *more, **settings)

        @functools.wraps(gradient)
        def gradient_watched(*arguments: Any, **options: Any) -> Any:
            behaviour = _gradients.setdefault(getattr(fun, "__code__", None), Behaviour())
            first = argnums if isinstance(argnums, int) else argnums[0]
            behaviour.trained = _shapes_in(arguments[first : first + 1 or None])
            call = Call(fun, behaviour, arguments, options, is_mapped=False, is_eager=True)
            return WATCHER.run(call, lambda: gradient(*arguments, **options))

        return gradient_watched

    setattr(jax, name, transform_watched)


_gradients: dict[Any, Behaviour] = {}  # a loop may make a new closure of the same code for each step


@guarded
def _shapes_in(arguments: tuple[Any, ...]) -> Trained:
    return [(leaf.path, leaf.shape) for tree in arguments for leaf in leaves_of(tree)]


def watch_jax(module: Any) -> None:
    for name in ("jit", "pmap"):
        _watch_compiler(jax, name)
    for name in ("grad", "value_and_grad"):
        _watch_gradient(name)
    scan, vmap = jax.lax.scan, jax.vmap

    @functools.wraps(scan)
    def scan_watched(f: Any, *arguments: Any, **options: Any) -> Any:
        return _run_outermost(f, functools.partial(scan, f), arguments, options)

    @functools.wraps(vmap)
    def vmap_watched(fun: Any, *arguments: Any, **options: Any) -> Any:
        mapped = vmap(fun, *arguments, **options)
        return functools.wraps(mapped)(lambda *inputs, **named: _run_outermost(fun, mapped, inputs, named))

    jax.lax.scan, jax.vmap = scan_watched, vmap_watched


def _run_outermost(function: Any, run: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Watch a transform that is not compiled. Inside a compiled function, it is a part of that function's call."""
    if WATCHER.is_in_a_call:
        return run(*arguments, **options)
    return _run(function, _behaviours_of_code(function), run, arguments, options)


def _behaviours_of_code(function: Any) -> dict[Any, Behaviour]:
    """Return the behaviours of a function that may be made anew for each call, from the same code."""
    while isinstance(function, functools.partial):
        function = function.func
    inner = getattr(function, "__wrapped__", None)
    return _by_code.setdefault((getattr(function, "__code__", type(function)), getattr(inner, "__code__", None)), {})


def watch_pjit(module: Any) -> None:
    if "pjit" in vars(module):
        _watch_compiler(module, "pjit")


def watch_nnx(module: Any) -> None:
    for name in ("jit", "pmap"):
        _watch_compiler(module, name)


def watch_equinox(module: Any) -> None:
    """Patch the classes, because what `filter_jit` returns may itself be a part of a model."""
    for name in ("filter_jit", "filter_pmap"):
        _watch_calls_of(type(getattr(module, name)(lambda: None)), is_mapped="pmap" in name)


def _watch_calls_of(kind: Any, is_mapped: bool) -> None:
    original = kind.__call__

    def call_watched(self: Any, /, *arguments: Any, **options: Any) -> Any:
        function = self.__wrapped__
        behaviours = _behaviours_of_code(function)
        return _run(function, behaviours, functools.partial(original, self), arguments, options, is_mapped=is_mapped)

    type.__setattr__(kind, "__call__", call_watched)


_by_code: dict[Any, dict[Any, Behaviour]] = {}


def watch_optax(module: Any) -> None:
    kind, make = module.GradientTransformation, module.GradientTransformation.__new__

    def make_watched(cls: Any, init: Any, update: Any) -> Any:
        WATCHER.uses_optax = True
        return make(cls, init, _watch_update(update))

    kind.__new__ = make_watched
    module.MultiSteps.update = _watch_update(module.MultiSteps.update)


def _watch_update(update: Any) -> Any:
    behaviour = Behaviour(updates=True)

    @functools.wraps(update)
    def update_watched(*arguments: Any, **options: Any) -> Any:
        call = Call(update, behaviour, arguments, options, is_mapped=False)
        return WATCHER.run(call, lambda: update(*arguments, **options))

    return update_watched
