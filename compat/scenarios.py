"""Scenarios on the host: what a file declares, read without running it, and the list of built-in ones."""

import ast
import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from compat.errors import UsageError
from compat.files import Record, read_toml
from compat.locations import MATRIX
from compat.topology import Topology


class ScenarioRun(Record):
    """A scenario with its two topologies. A built-in one's file is relative to matrix/."""

    id: str
    file: str
    digest: str
    save_on: Topology = "1x1"
    load_on: Topology = "1x1"

    @property
    def path(self) -> Path:
        return MATRIX / self.file

    @property
    def built_in(self) -> bool:
        return not Path(self.file).is_absolute()


@dataclass(frozen=True)
class Header:
    requires: tuple[str, ...]
    setup: tuple[str, ...] | None  # the frameworks to set up; None for those that the stack holds


class BuiltIn(Record):
    frameworks: tuple[tuple[str, str], ...]
    moves: tuple[tuple[Topology, Topology], ...]


class BuiltInFile(Record):
    format: Literal[1] = 1
    scenarios: dict[str, BuiltIn]


def built_in_scenarios() -> dict[str, BuiltIn]:
    return read_toml(MATRIX / "scenarios.toml", BuiltInFile).scenarios


def scenario_run(name: str, file: str, save_on: Topology, load_on: Topology) -> ScenarioRun:
    read_header(MATRIX / file)
    return ScenarioRun(id=name, file=file, digest=file_digest(MATRIX / file), save_on=save_on, load_on=load_on)


def file_digest(path: Path) -> str:
    return hashlib.sha256(ast.dump(parse_scenario(path)).encode()).hexdigest()[:12]


def parse_scenario(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read scenario {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"scenario {path.name} is not valid Python: {error}") from error


@functools.cache
def read_header(path: Path) -> Header:
    """REQUIRES and SETUP decide whether and how the file is imported, so they must be literals."""
    tree = parse_scenario(path)
    nodes = list(ast.walk(tree))
    bound = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for step in ("save", "load"):
        if bound.isdisjoint({step, "*"}):
            raise UsageError(f"scenario {path.name} has no function {step}(directory)")
    requires = _literal(tree, "REQUIRES", path, [])
    if not isinstance(requires, (list, tuple)) or not all(isinstance(name, str) for name in requires):
        raise UsageError(f'scenario {path.name}: REQUIRES must be a list of module names, such as ["flax.nnx"]')
    setup = _literal(tree, "SETUP", path, ...)
    if setup not in ("jax", "torch", None, ...):
        raise UsageError(f'scenario {path.name}: SETUP must be "jax", "torch" or None, not {setup!r}')
    return Header(tuple(requires), None if setup is ... else (setup,) if setup else ())


def _literal(tree: ast.Module, name: str, path: Path, default: Any) -> Any:
    for node in reversed(tree.body):
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if name in map(ast.unparse, targets):
                try:
                    return ast.literal_eval(node.value)
                except ValueError as error:
                    raise UsageError(f"scenario {path.name}: {name} must be written out as a literal") from error
    return default
