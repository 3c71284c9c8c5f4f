"""Write spooled leaves in one format."""

from __future__ import annotations

import importlib
import json
from pathlib import Path

from .. import failures
from ..messages import Response, WriteCall
from ..recording.streaming import record_leaves
from ..writers.spools import Spools
from . import Context, success
from .recipe import peak_memory


def perform(call: WriteCall, context: Context) -> Response:
    failures.require(call["requires"])
    writer = importlib.import_module(f"..writers.{call['module']}", __package__)
    plan, idle = json.loads(Path(call["plan"]).read_text()), peak_memory()
    with Spools(plan) as spools:
        return failures.attempt(
            lambda: writer.write(spools, Path(call["target"])),
            lambda _: success(record_leaves([]), memory=peak_memory() - idle),
        )
