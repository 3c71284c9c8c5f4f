"""Read someone's checkpoint by one recipe, and record it leaf by leaf."""

from __future__ import annotations

import importlib
import inspect
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import failures
from ..messages import RecipeCall, Response
from ..readers.trees import path_text
from ..recording.arrays import ShardStore
from ..recording.observer import Observer
from ..recording.spool import spooling
from ..recording.streaming import Storages, record_leaves
from ..records import Record
from . import Context, success


def perform(call: RecipeCall, context: Context) -> Response:
    failures.require(call["requires"])
    recipe = getattr(importlib.import_module(f"..readers.{call['module']}", __package__), call["recipe"])
    idle, keep, folder = peak_memory(), call["keep"], Path(call["folder"])
    paths, observer = set(call["wanted"] or ()), Observer(ShardStore(None))
    storages = Storages() if keep in ("traits", "torch spool") else None

    def wanted(keys: Any) -> bool:
        return call["wanted"] is None or path_text(observer.key(key)[1] for key in keys) in paths

    def leaves() -> Iterator[tuple[Any, Any]]:
        offered = {"wanted": wanted, **({"location": storages.map_location} if storages else {})}
        options = {name: offered[name] for name in inspect.signature(recipe).parameters if name in offered}
        return (pair for pair in recipe(context.directory, **options) if wanted(pair[0]))

    def record() -> Record:
        if keep not in ("spool", "torch spool"):
            return record_leaves(leaves(), folder if keep == "values" else None, keep == "census", storages=storages)
        with spooling(folder, storages) as spool:
            return record_leaves(leaves(), also=spool, storages=storages)

    return failures.attempt(record, lambda state: success(state, memory=peak_memory() - idle))


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
