"""Write down the members of a registry, as the libraries of this stack list them."""

import importlib
from pathlib import Path

SHARES_RANKS = True


def save(directory: Path, function: str) -> int:
    module, _, name = function.rpartition(".")
    members = list(getattr(importlib.import_module(module), name)())
    (directory / "members.txt").write_text("\n".join(members), encoding="utf-8")
    return len(members)
