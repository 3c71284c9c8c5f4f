"""Save under one pinned stack and topology, load under another, and compare every bit."""

import importlib
from typing import TYPE_CHECKING, Any

from compat.model.errors import HarnessError, UsageError

if TYPE_CHECKING:
    from compat.workflows.gate import assert_loads, assert_resumes, assert_survives

__all__ = ["HarnessError", "UsageError", "assert_loads", "assert_resumes", "assert_survives"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the command starts quickly."""
    if name in __all__:
        return getattr(importlib.import_module("compat.workflows.gate"), name)
    raise AttributeError(f"module 'compat' has no attribute {name!r}")
