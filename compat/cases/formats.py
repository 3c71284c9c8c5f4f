"""What the host knows of the checkpoint formats. It reads their modules, since it cannot import them."""

import ast
import functools

from compat.locations import WORKER

# What a case of each pair of frameworks uses unless the format is the point of it.
DEFAULT_FORMATS = {
    ("jax", "jax"): ("pytree", "pytree"),
    ("torch", "torch"): ("dcp", "dcp"),
    ("jax", "torch"): ("jax_safetensors", "torch_safetensors"),
    ("torch", "jax"): ("torch_safetensors", "jax_safetensors"),
}


@functools.cache
def _constants() -> dict[str, dict[str, object]]:
    found: dict[str, dict[str, object]] = {}
    for path in sorted((WORKER / "formats").glob("[!_]*.py")):
        found[path.stem] = {
            ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target): node.value.value
            for node in ast.parse(path.read_bytes()).body
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        }
    return found


def format_framework(name: str) -> str:
    if name not in _constants():
        raise ValueError(f"unknown format {name!r}; there are {', '.join(_constants())}")
    return str(_constants()[name]["FRAMEWORK"])


def is_replicated(name: str) -> bool:
    """Whether the format holds every array whole on every device, over a mesh of processes by devices."""
    return _constants()[name].get("PLACEMENT") == "replicated"
