"""Import a scenario file, check it against the contract, and call its save or load."""

from __future__ import annotations

import functools
import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ..compiled import share_compiled_programs
from ..failures import BrokenImportError, ContractError, attempt, require
from ..messages import Answer, Returned, ScenarioCall
from .context import Context, returned

WHAT_IT_SEES = (
    "A scenario sees the modules beside it and the packages of its stack. Choose a stack that has what it needs, or "
    "add that to a named one: `--with .` (in pytest, with_packages=['.']) adds your own project. "
    "To skip the stacks that lack it, list it in REQUIRES"
)


def perform(call: ScenarioCall, context: Context) -> Answer:
    require(call["requires"])
    if call["built_in"]:
        share_compiled_programs()
    sys.path[:] = dict.fromkeys([*call["import_path"], *sys.path])
    module = _import_file(Path(call["module"]), call["built_in"])
    if not callable(getattr(module, call["action"], None)):
        raise ContractError(f"it has no function {call['action']}(directory)")
    _tolerance(module)

    def record(state: Any) -> Returned:
        # Read after the call, which may set them.
        tolerance, note = _tolerance(module), str(getattr(module, "NOTE", ""))
        return returned(context.record(state), tolerance=tolerance, note=note)

    step = [context.job["step"]] if context.job["step"] else []
    run = functools.partial(getattr(module, call["action"]), context.directory, *step, **call["parameters"])
    return attempt(run, record, scenarios=Path(call["module"]).parents[1] if call["built_in"] else None)


@functools.cache
def _import_file(path: Path, built_in: bool) -> ModuleType:
    """Once, so that a trainer whose ranks serve again keeps what it has compiled."""
    # Under its own name, as pickle needs, unless that would hide a library or is no module name.
    name = path.stem if path.stem not in sys.modules and "." not in path.stem else "_scenario"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException as error:
        if built_in:
            raise BrokenImportError(path.name, ours=path.parents[1]) from error
        raise ContractError(
            f"it does not import ({type(error).__name__}: {error}) in {sys.executable}. {WHAT_IT_SEES}"
        ) from error
    return module


def _tolerance(module: ModuleType) -> dict[str, tuple[float, float]]:
    try:
        rules = {str(path): (float(r), float(a)) for path, (r, a) in getattr(module, "TOLERANCE", {}).items()}
        if not all(0 <= bound < float("inf") for rule in rules.values() for bound in rule):
            raise ValueError("not finite")
    except (AttributeError, TypeError, ValueError) as error:
        raise ContractError('TOLERANCE must look like {"path/*": (rtol, atol)}, with finite numbers from 0') from error
    return rules
