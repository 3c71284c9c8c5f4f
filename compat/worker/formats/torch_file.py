"""Save the gathered state with torch.save on rank 0, and load it with torch.load on every rank."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from ..runtimes.torch_arrays import distribute_like, gather_tree


def save_torch_file(directory: Path, tree: Any) -> None:
    whole = gather_tree(tree)
    if torch.distributed.get_rank() == 0:
        torch.save(whole, directory / "state.pt")


def load_torch_file(directory: Path, target: Any, **options: bool) -> Any:
    return place_like(torch.load(directory / "state.pt", **options), target, {})


def place_like(node: Any, target: Any, done: dict[tuple[int, int], Any]) -> Any:
    """Return what was loaded, with its tensors split as those of the target are. Tied ones stay tied."""
    if isinstance(node, dict) and isinstance(target, dict):
        by_text = {str(key): child for key, child in target.items()}
        return {key: place_like(child, target.get(key, by_text.get(str(key))), done) for key, child in node.items()}
    if isinstance(node, (list, tuple)) and isinstance(target, (list, tuple)):
        return type(node)(place_like(child, like, done) for child, like in zip(node, [*target, *[None] * len(node)]))
    return done.setdefault((id(node), id(target)), distribute_like(node, target))
