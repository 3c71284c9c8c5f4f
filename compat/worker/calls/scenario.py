"""Import a scenario file, check it against the contract, and call its save or load."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ..failures import BrokenImportError, ContractError, attempt, require
from ..messages import COMPILED_FOLDER_VARIABLE, Response, Returned, ScenarioCall
from . import Context, success

WHAT_IT_SEES = (
    "A scenario sees the modules beside it and the packages of its stack. Choose a stack that has what it needs, or "
    "add that to a named one: `--with .` (in pytest, with_packages=['.']) adds your own project. "
    "To skip the stacks that lack it, list it in REQUIRES"
)
# In JAX 0.4 and 0.5, a cached program that donates its arguments writes into memory that is no longer its own.
FIRST_SOUND_JAX = (0, 10)


def perform(call: ScenarioCall, context: Context) -> Response:
    require(call["requires"])
    matrix = Path(call["matrix"]) if call["matrix"] else None
    if matrix:
        share_compiled_programs()
    sys.path[:] = dict.fromkeys([*call["import_path"], *sys.path])
    module = _import_file(Path(call["module"]), matrix)
    if not callable(getattr(module, call["action"], None)):
        raise ContractError(f"it has no function {call['action']}(directory)")
    _tolerance(module)

    def record(state: Any) -> Returned:
        # These are read after the call, which may set them.
        tolerance, note = _tolerance(module), str(getattr(module, "NOTE", ""))
        diagnosis = getattr(module, "DIAGNOSIS", None) if matrix else None
        return success(context.record(state), tolerance=tolerance, note=note, diagnosis=diagnosis)

    step = [context.job["step"]] if context.job["step"] else []
    run = functools.partial(getattr(module, call["action"]), context.directory, *step, **call["parameters"])
    return attempt(run, record, scenarios=matrix)


@functools.cache
def _import_file(path: Path, matrix: Path | None) -> ModuleType:
    """Import the file once, so that a trainer whose ranks serve again keeps what it has compiled."""
    # It keeps its own name, as pickle needs, unless that would hide a library or is no module name.
    name = path.stem if path.stem not in sys.modules and "." not in path.stem else "_scenario"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException as error:
        if matrix:
            raise BrokenImportError(path.name, ours=matrix) from error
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


def share_compiled_programs() -> None:
    """Let the ranks of a stack compile each program once in a run, through JAX's own cache.

    They are compiled as ever, so no number changes. This is not for a user's code, which may set its own cache.
    """
    folder, jax = os.environ.get(COMPILED_FOLDER_VARIABLE), sys.modules.get("jax")
    # Ranks of JAX 0.12 can hang in a collective if they take their program from the cache.
    is_alone = os.environ["WORLD_SIZE"] == "1"
    is_sound = jax and (jax.version.__version_info__ >= FIRST_SOUND_JAX or _donates_nothing())
    if folder and jax and is_alone and is_sound and _can_open_a_cache():
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _can_open_a_cache() -> bool:
    """JAX opens it with `etils.epath` if there is an etils, and optax 0.2.4 brings one without what that imports."""
    try:
        return not importlib.util.find_spec("etils") or bool(importlib.import_module("etils.epath"))
    except ImportError:
        return False


def _donates_nothing() -> bool:
    """Of all the code that we run, only Keras donates arguments."""
    return importlib.util.find_spec("keras") is None
