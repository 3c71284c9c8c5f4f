"""Read a scenario without running it: what it declares, how it can be called, and which modules it imports."""

import ast
import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import decode_source
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from compat.model.errors import UsageError
from compat.model.files import MATRIX, id_of
from compat.model.runtimes import RUNTIMES
from compat.worker.messages import Value

REQUIREMENT = r"[\w.:-]+( *>= *\d+(\.\d+)*)?"


@dataclass(frozen=True)
class Header:
    requires: dict[str, tuple[str, ...]]  # for `save` and for `load`
    setup: tuple[str, ...] | None  # the frameworks to set up; None for those that the stack holds
    shares_ranks: bool  # it sets up all that it depends on, so its ranks can be used again; only built-in ones may


def read_header(path: Path) -> Header:
    return _header(path, path.stat().st_mtime_ns if path.exists() else 0)


@functools.cache
def _header(path: Path, _modified: int) -> Header:
    """REQUIRES and SETUP decide whether and how the file is imported, so they must be literals."""
    tree = _parse(path)
    declared = _literal(tree, "REQUIRES", path, [])
    requires: dict[str, Any] = {"save": [], "load": []}
    requires |= declared if isinstance(declared, dict) else {"save": declared, "load": declared}
    is_list = (
        isinstance(names, (list, tuple)) and all(isinstance(n, str) for n in names) for names in requires.values()
    )
    if len(requires) != 2 or not all(is_list):
        raise UsageError(f'scenario {path.name}: REQUIRES must be a list of module names, such as ["flax.nnx"]')
    if odd := [name for names in requires.values() for name in names if not re.fullmatch(REQUIREMENT, name)]:
        raise UsageError(f"scenario {path.name}: REQUIRES takes a module's name or package>=version, not {odd[0]!r}")
    setup = _literal(tree, "SETUP", path, ...)
    if setup not in (*RUNTIMES, None, ...):
        choices = ", ".join(f'"{name}"' for name in RUNTIMES)
        raise UsageError(f"scenario {path.name}: SETUP must be {choices} or None, not {setup!r}")
    return Header(
        {action: tuple(names) for action, names in requires.items()},
        None if setup is ... else (setup,) if setup else (),
        any(ast.unparse(node) == "SHARES_RANKS = True" for node in tree.body),
    )


def _literal(tree: ast.Module, name: str, path: Path, default: Any) -> Any:
    for node in reversed(tree.body):
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if name in map(ast.unparse, targets):
                try:
                    return ast.literal_eval(node.value)
                except (ValueError, TypeError) as error:
                    raise UsageError(f"scenario {path.name}: {name} must be written out as a literal") from error
    return default


def check_function(path: Path, action: str, given: Mapping[str, Value], stepped: bool = False) -> None:
    """Refuse a `save` or `load` that cannot be called, since that must not show as an error of the library."""
    tree = _parse(path)
    nodes, arguments = list(ast.walk(tree)), ["directory", "step"] if stepped else ["directory"]
    bound = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if bound.isdisjoint({action, "*"}):
        is_async = any(isinstance(node, ast.AsyncFunctionDef) and node.name == action for node in nodes)
        remark = " that is not async" if is_async else ""
        raise UsageError(f"scenario {path.name} has no function {action}({', '.join(arguments)}){remark}")
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == action and not node.decorator_list:
            try:
                _signature(node.args).bind(*arguments, **given)
            except (TypeError, ValueError) as error:
                first = "With --fault it gets the directory and the step" if stepped else "It gets the directory first"
                raise UsageError(
                    f"scenario {path.name}: {action} cannot be called: {error}. {first}, "
                    f"and then each --{action}-param NAME=VALUE by name"
                ) from error


def _signature(spec: ast.arguments) -> Signature:
    """Only whether a parameter has a default matters, so the default's syntax stands for its value."""
    named = [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in spec.args]
    positional = [*((each, Parameter.POSITIONAL_ONLY) for each in spec.posonlyargs), *named]
    defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults]
    rows = [
        *((each, kind, default) for (each, kind), default in zip(positional, defaults, strict=True)),
        (spec.vararg, Parameter.VAR_POSITIONAL, None),
        *((a, Parameter.KEYWORD_ONLY, default) for a, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)),
        (spec.kwarg, Parameter.VAR_KEYWORD, None),
    ]
    return Signature([Parameter(a.arg, kind, default=default or Parameter.empty) for a, kind, default in rows if a])


def import_path(path: Path) -> tuple[Path, ...]:
    """Return the folders that a scenario imports from. One of ours also sees every workload, and matrix/common."""
    return tuple(dict.fromkeys((path.parent, *(_shared_folders(MATRIX) if path.is_relative_to(MATRIX) else ()))))


@functools.cache
def _shared_folders(matrix: Path) -> list[Path]:
    return [*sorted(file.parent for file in matrix.glob("workloads/*/workload.toml")), matrix / "common"]


def file_digest(path: Path) -> str:
    return id_of(b"\0".join(file.read_bytes() for file in _source_files(path)))


def source_texts(path: Path) -> dict[str, str]:
    """Return the text of the scenario and then of its modules, by the names that they would have in one folder."""
    return {name: decode_source(file.read_bytes()) for file, name in _source_files(path).items()}


def imported_names(path: Path) -> set[str]:
    """Return the top-level modules that the scenario and its own modules import."""
    return {name for file in _source_files(path) for name in _imported_by(file)}


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read scenario {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"scenario {path.name} is not valid Python: {error}") from error


def _source_files(path: Path) -> dict[Path, str]:
    """Return the scenario and each module that it imports from its import path, with the name of each there."""
    found, unread, seen = {path: path.name}, [path], set[str]()
    while unread:
        names = [name for name in _imported_by(unread.pop(0)) if name not in seen]
        seen.update(names)
        for name, folder in itertools.product(names, import_path(path)):
            package = folder / name
            for module in (folder / f"{name}.py", *(sorted(package.rglob("*.py")) if package.is_dir() else ())):
                if module.is_file() and module not in found:
                    found[module] = module.relative_to(folder).as_posix()
                    unread.append(module)
    return found


def _imported_by(file: Path) -> list[str]:
    try:
        return _imports_in(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []


@functools.cache
def _imports_in(source: bytes) -> list[str]:
    nodes = list(ast.walk(ast.parse(source)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return list(dict.fromkeys(name.partition(".")[0] for name in names))
