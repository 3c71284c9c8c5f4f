"""A scenario's files: its own, and the modules that it imports from beside it."""

import ast
import itertools
from importlib.util import decode_source
from pathlib import Path

from compat.model.errors import UsageError
from compat.model.ids import id_of
from compat.model.locations import MATRIX


def import_path(path: Path) -> tuple[Path, ...]:
    """Ours may also import each other, and the modules that they have in common."""
    ours = (MATRIX / "scenarios", MATRIX / "workloads", MATRIX / "common") if path.parent.parent == MATRIX else ()
    return tuple(dict.fromkeys((path.parent, *ours)))


def file_digest(path: Path) -> str:
    return id_of(b"\0".join(file.read_bytes() for file in _source_files(path)))


def source_texts(path: Path) -> dict[str, str]:
    """By the names that they would have in one folder, the scenario's own first."""
    return {name: decode_source(file.read_bytes()) for file, name in _source_files(path).items()}


def imported_names(path: Path) -> set[str]:
    """The top-level modules that it and its own modules import."""
    return {name for file in _source_files(path) for name in _imported_by(file)}


def parse_scenario(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read scenario {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"scenario {path.name} is not valid Python: {error}") from error


def _source_files(path: Path) -> dict[Path, str]:
    found, unread = {path: path.name}, [path]
    while unread:
        for name, folder in itertools.product(_imported_by(unread.pop(0)), import_path(path)):
            for module in ((folder / name).with_suffix(".py"), *sorted((folder / name).rglob("*.py"))):
                if module.is_file() and module not in found:
                    found[module] = module.relative_to(folder).as_posix()
                    unread.append(module)
    return found


def _imported_by(file: Path) -> list[str]:
    try:
        nodes = list(ast.walk(parse_scenario(file)))
    except UsageError:
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return [name.partition(".")[0] for name in names]
