"""Orbax names an array by its keys joined with dots, so escape the dots in keys before the save."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import orbax.checkpoint as ocp


def renamed(tree: Any, rename: Callable[[str], str]) -> Any:
    return {rename(key): renamed(child, rename) for key, child in tree.items()} if isinstance(tree, dict) else tree


def save(directory: Path, cure: bool = True) -> Any:
    state = {"a.b": np.arange(2.0), "a": {"b": np.arange(2.0) + 10}}
    escaped = renamed(state, lambda key: key.replace("%", "%25").replace(".", "%2E").replace("/", "%2F"))
    ocp.PyTreeCheckpointer().save(directory / "state", escaped if cure else state)
    return state


def load(directory: Path, cure: bool = True) -> Any:
    return renamed(ocp.PyTreeCheckpointer().restore(directory / "state"), unquote)
