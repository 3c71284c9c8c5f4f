"""The exports of both frameworks share these: flat names, safetensors files, and the marking of their errors."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

INDEX = "model.safetensors.index.json"


def flatten(node: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(node, (dict, list, tuple)):
        return {prefix[1:]: node}
    children = node.items() if isinstance(node, dict) else enumerate(node)
    return {name: leaf for key, child in children for name, leaf in flatten(child, f"{prefix}.{key}").items()}


def nest_like(target: Any, flat: dict[str, Any], place: Callable[[Any, Any], Any]) -> Any:
    """Fill the target's tree by name. A name that is not in the file gives None, and one too many is kept."""
    left = dict(flat)

    def fill(node: Any, prefix: str) -> Any:
        if isinstance(node, dict):
            return {key: fill(child, f"{prefix}.{key}") for key, child in node.items()}
        if isinstance(node, (list, tuple)):
            return type(node)(fill(child, f"{prefix}.{position}") for position, child in enumerate(node))
        return place(left.pop(prefix[1:]), node) if prefix[1:] in left else None

    return {**fill(target, ""), **left}


def write_safetensors(save_file: Callable[..., None], flat: dict[str, Any], folder: Path, index: bool) -> None:
    folder.mkdir()
    if not index:
        save_file(flat, str(folder / "model.safetensors"))
        return
    files = {name: f"model-0000{position % 2 + 1}-of-00002.safetensors" for position, name in enumerate(flat)}
    for file in set(files.values()):
        save_file({name: flat[name] for name in flat if files[name] == file}, str(folder / file))
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))


def read_safetensors(load_file: Callable[[str], dict[str, Any]], folder: Path) -> dict[str, Any]:
    if not (folder / INDEX).exists():
        return load_file(str(next(folder.glob("*.safetensors"))))
    files = json.loads((folder / INDEX).read_text())["weight_map"]
    loaded = {file: load_file(str(folder / file)) for file in set(files.values())}
    return {name: loaded[file][name] for name, file in files.items() if name in loaded[file]}


@contextlib.contextmanager
def export_phase() -> Iterator[None]:
    """Mark what the block raises as an error of the export, and not of the save before it."""
    try:
        yield
    except BaseException as error:
        error.in_export = True  # type: ignore[attr-defined]
        raise


# The signatures of findings quote this function's name, its file's name and its last line, so all three must stay.
def native(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call compiled code. It has no frame of its own, so its errors would look like ours."""
    return function(*arguments)
