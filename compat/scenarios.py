"""Scenarios on the host: what a file declares, read without running it, and the list of built-in ones."""

import ast
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from compat.cases.model import STEPS
from compat.errors import UsageError
from compat.files import Record, read_toml, replace
from compat.ids import id_of
from compat.locations import MATRIX
from compat.topology import Topology
from compat.worker.wire import printable

REQUIREMENT = r"[\w.:-]+( *>= *\d+(\.\d+)*)?"
Parameters = tuple[tuple[str, bool | int | float | str], ...]


class ScenarioRun(Record):
    """A scenario with its two topologies. A built-in one's file is relative to matrix/."""

    id: str
    file: str
    digest: str
    save_on: Topology = "1x1"
    load_on: Topology = "1x1"
    save_parameters: Parameters = ()
    load_parameters: Parameters = ()

    @property
    def path(self) -> Path:
        return MATRIX / self.file

    @property
    def built_in(self) -> bool:
        return not Path(self.file).is_absolute()

    def parameters(self, step: str) -> dict[str, Any]:
        return dict(self.save_parameters if step == "save" else self.load_parameters)


@dataclass(frozen=True)
class Header:
    requires: dict[str, tuple[str, ...]]  # by step
    setup: tuple[str, ...] | None  # the frameworks to set up; None for those that the stack holds


class BuiltIn(Record):
    file: str
    families: tuple[str, ...]
    moves: tuple[tuple[Topology, Topology], ...]
    parameters: dict[str, bool | int | str] = Field(default_factory=dict)
    path: Literal["training", "replication"] = "training"  # its chip in the report

    def runs(self, name: str) -> list[ScenarioRun]:
        both = tuple(self.parameters.items())
        return [scenario_run(name, self.file, *move, both, both) for move in self.moves]


class Without(Record):
    """What to replace in a workaround's entry to save and load the same state without it."""

    file: str | None = None
    parameters: dict[str, bool | int | str] = Field(default_factory=dict)


class Workaround(BuiltIn):
    without: Without

    @property
    def undone(self) -> BuiltIn:
        return replace(self, file=self.without.file or self.file, parameters=self.without.parameters)


class BuiltInFile(Record):
    format: Literal[1] = 1
    scenarios: dict[str, BuiltIn] = Field(default_factory=dict)
    workarounds: dict[str, Workaround] = Field(default_factory=dict)


@functools.cache
def built_in() -> BuiltInFile:
    return read_toml(MATRIX / "scenarios.toml", BuiltInFile)


def scenario_run(
    name: str,
    file: str,
    save_on: Topology,
    load_on: Topology,
    save: Parameters = (),
    load: Parameters = (),
    steps: Sequence[str] = STEPS,
) -> ScenarioRun:
    path = MATRIX / file
    read_header(path)
    if odd := [key for key, value in (*save, *load) if printable(str(value)) != str(value)]:
        raise UsageError(f"the parameter {odd[0]} is not text in this locale; set PYTHONUTF8=1")
    for step in steps:
        _check_function(path, step, dict(save if step == "save" else load))
    layout = {"save_on": save_on, "load_on": load_on, "save_parameters": save, "load_parameters": load}
    return ScenarioRun.model_validate({"id": name, "file": file, "digest": file_digest(path), **layout})


def file_digest(path: Path) -> str:
    """Of the scenario and of the modules beside it that it imports."""
    return id_of(b"\0".join(file.read_bytes() for file in source_files(path)))


def source_files(path: Path) -> list[Path]:
    found = [path]
    for file in found:  # grows as it is read
        try:
            nodes = list(ast.walk(parse_scenario(file)))
        except UsageError:
            continue
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        for beside in (path.parent / name.partition(".")[0] for name in names):
            modules = [beside.with_suffix(".py"), *sorted(beside.rglob("*.py"))]
            found += [module for module in modules if module.is_file() and module not in found]
    return found


def _check_function(path: Path, step: str, given: dict[str, Any]) -> None:
    """A call that does not fit is the user's slip, and must not show as an error of the library."""
    tree = parse_scenario(path)
    nodes = list(ast.walk(tree))
    bound = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if bound.isdisjoint({step, "*"}):
        is_async = any(isinstance(node, ast.AsyncFunctionDef) and node.name == step for node in nodes)
        raise UsageError(f"scenario {path.name} has no function {step}(directory)" + " that is not async" * is_async)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == step and not node.decorator_list:
            spec = node.args
            positional = [argument.arg for argument in (*spec.posonlyargs, *spec.args)]
            if not positional and not spec.vararg:
                raise UsageError(f"scenario {path.name}: {step} must take the directory as its first argument")
            needed = positional[1 : len(positional) - len(spec.defaults)]
            needed += [a.arg for a, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if not default]
            if missing := [name for name in needed if name not in given]:
                raise UsageError(f"scenario {path.name}: {step} needs --{step}-param {missing[0]}=VALUE")
            known = {*positional[1:], *(argument.arg for argument in spec.kwonlyargs)}
            if not spec.kwarg and (unknown := sorted(given.keys() - known)):
                raise UsageError(f"scenario {path.name}: {step} has no parameter {unknown[0]}")


def parse_scenario(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read scenario {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"scenario {path.name} is not valid Python: {error}") from error


def read_header(path: Path) -> Header:
    return _header(path, path.stat().st_mtime_ns if path.exists() else 0)


@functools.cache
def _header(path: Path, _modified: int) -> Header:
    """REQUIRES and SETUP decide whether and how the file is imported, so they must be literals."""
    tree = parse_scenario(path)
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
    if setup not in ("jax", "torch", None, ...):
        raise UsageError(f'scenario {path.name}: SETUP must be "jax", "torch" or None, not {setup!r}')
    return Header(
        {step: tuple(names) for step, names in requires.items()}, None if setup is ... else (setup,) if setup else ()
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
