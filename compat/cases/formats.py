"""What the host knows of the checkpoint formats. It reads their modules, since it cannot import them."""

import ast
import functools

from compat.locations import WORKER


@functools.cache
def _frameworks() -> dict[str, str]:
    found = {}
    for path in sorted((WORKER / "formats").glob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "FRAMEWORK":
                found[path.stem] = ast.literal_eval(node.value)
    return found


def format_framework(name: str) -> str:
    if name not in _frameworks():
        raise ValueError(f"unknown format {name!r}; there are {', '.join(_frameworks())}")
    return _frameworks()[name]


# What a case of each pair of frameworks uses unless the format is the point of it.
DEFAULT_FORMATS = {("jax", "jax"): ("pytree", "pytree")}
