"""Read someone's checkpoint by one recipe, and record it leaf by leaf."""

from __future__ import annotations

import importlib
import resource
import sys

from .. import failures
from ..messages import Answer, RecipeCall
from ..recording.streaming import record_leaves
from .context import Context, returned


def perform(call: RecipeCall, context: Context) -> Answer:
    failures.require(call["requires"])
    recipe = getattr(importlib.import_module(f"..readers.{call['module']}", __package__), call["recipe"])
    idle = _peak_memory()
    return failures.attempt(
        lambda: record_leaves(recipe(context.directory)), lambda state: returned(state, memory=_peak_memory() - idle)
    )


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
