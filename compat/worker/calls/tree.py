"""Save or load a generated tree in one format. The tree's source is the text that the standalone script holds."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import failures
from ..messages import Response, Returned, TreeCall
from . import Context, success


def perform(call: TreeCall, context: Context) -> Response:
    loaded = [context.held.pop()] if context.held else []
    function = function_of(call)
    tree = loaded[0] if loaded else build(call)
    # The tree is recorded first, because a library may change what it is given.
    before = context.record(tree, values=call["action"] == "save")
    run = functools.partial(function, context.directory, tree)
    if call["action"] == "save":
        return failures.attempt(run, lambda note: success(before, note=note or ""))

    def record(state: Any) -> Returned:
        if context.job["hold"]:
            context.held.append(state)
        return success(context.record(state), requested=None if tree is None else before)

    return failures.attempt(run, record)


def function_of(call: TreeCall) -> Any:
    """Return the format's save or load with its options, once the stack is known to support it."""
    if call["lacks"]:
        raise failures.UnsupportedError(f"{call['framework']} has no {call['lacks']}")
    failures.require(call["requires"])
    module = _import_format(call)
    if probe := getattr(module, f"probe_{call['format']}", None):
        probe(call["action"], **call["options"])
    return functools.partial(getattr(module, f"{call['action']}_{call['format']}"), **call["options"])


def build(call: TreeCall) -> Any:
    namespace = dict(vars(importlib.import_module(f"..runtimes.{call['framework']}_arrays", __package__)))
    exec(call["source"], namespace)
    return namespace["build"]()


def _import_format(call: TreeCall) -> ModuleType:
    packages = {name.partition(".")[0] for name in call["imports"]}
    try:
        for name in call["imports"]:
            importlib.import_module(name)
        return importlib.import_module(f"..formats.{call['module']}", __package__)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in packages:
            raise failures.UnsupportedError(f"{error.name} is not installed") from error
        raise failures.BrokenImportError(f"the format {call['format']}", ours=Path(__file__).parents[1]) from error
