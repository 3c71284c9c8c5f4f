"""Copy functions out of the worker, with all that they use, so that a script holds the very code that ran."""

import ast
import functools
import symtable
from dataclasses import dataclass, field
from pathlib import Path

from compat.model.files import WORKER


@dataclass
class Excerpt:
    """An excerpt gathers definitions, each after those that it uses, and the imports that they need."""

    imports: dict[str, None] = field(default_factory=dict)
    definitions: dict[tuple[Path, str], str] = field(default_factory=dict)

    def add(self, module: str, *names: str) -> None:
        for name in names:
            self._add(WORKER / f"{module}.py", name)

    def add_used_by(self, module: str, source: str) -> None:
        self.add(module, *_names_in(ast.parse(source)))

    def _add(self, path: Path, name: str) -> None:
        lines, bindings = _read(path)
        node = bindings.get(name)
        if isinstance(node, ast.ImportFrom) and node.level:
            self._add(path.parents[node.level - 1] / f"{str(node.module).replace('.', '/')}.py", name)
        elif isinstance(node, ast.ImportFrom):
            alias = next(ast.unparse(alias) for alias in node.names if _bound_by(alias) == name)
            self.imports[f"from {node.module} import {alias}"] = None
        elif isinstance(node, ast.Import):
            self.imports |= {f"import {ast.unparse(alias)}": None for alias in node.names}
        elif node and (path, name) not in self.definitions:
            self.definitions[path, name] = ""
            for used in _names_in(node):
                self._add(path, used)
            del self.definitions[path, name]  # it must come after what it uses
            start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            self.definitions[path, name] = "\n".join(lines[start - 1 : node.end_lineno])


@functools.cache
def _read(path: Path) -> tuple[list[str], dict[str, ast.stmt]]:
    text = path.read_text(encoding="utf-8")
    bindings: dict[str, ast.stmt] = {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            for alias in node.names:  # `import a.b` and `import a.c` bind one name
                bindings[_bound_by(alias)] = ast.Import([*getattr(bindings.get(_bound_by(alias)), "names", ()), alias])
        elif isinstance(node, ast.ImportFrom):
            bindings |= {_bound_by(alias): node for alias in node.names}
        else:  # a `try` or an `if` is copied whole
            symbols = symtable.symtable(ast.unparse(node), path.name, "exec").get_symbols()
            bindings |= {each.get_name(): node for each in symbols if each.is_assigned() or each.is_imported()}
    return text.splitlines(), bindings


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names_in(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
