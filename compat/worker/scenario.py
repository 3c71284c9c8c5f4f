"""Import a scenario file and check it against the contract."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .failures import BrokenImportError, ContractError


def import_file(path: Path, step: str, built_in: bool) -> ModuleType:
    sys.path.insert(0, str(path.parent))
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
            f"it does not import ({type(error).__name__}: {error}); list what a stack may lack in REQUIRES"
        ) from error
    if not callable(getattr(module, step, None)):
        raise ContractError(f"it has no function {step}(directory)")
    return module


def tolerance(module: ModuleType) -> dict[str, tuple[float, float]]:
    try:
        rules = {str(path): (float(r), float(a)) for path, (r, a) in getattr(module, "TOLERANCE", {}).items()}
        if not all(0 <= bound < float("inf") for rule in rules.values() for bound in rule):
            raise ValueError("not finite")
    except (AttributeError, TypeError, ValueError) as error:
        raise ContractError('TOLERANCE must look like {"path/*": (rtol, atol)}, with finite numbers from 0') from error
    return rules
