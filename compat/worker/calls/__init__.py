"""These modules perform the calls. Each function that does so gets a `Context`, and replies with `success`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..messages import CallJob, Returned, storable
from ..recording.arrays import ShardStore
from ..recording.observer import FirstFormatObserver, Observer
from ..records import Record


@dataclasses.dataclass(frozen=True)
class Context:
    job: CallJob
    held: list[Any]  # what the load before this call returned, if there was one in this step

    @property
    def directory(self) -> Path:
        return Path(self.job["directory"])

    def record(self, tree: Any, values: bool = True) -> Record:
        observer = FirstFormatObserver if self.job["record_format"] == 1 else Observer
        return observer(ShardStore(Path(self.job["spill"]), values)).observe(tree)


def success(
    state: Record,
    requested: Record | None = None,
    tolerance: Mapping[str, tuple[float, float]] | None = None,
    note: str = "",
    memory: int = 0,
    diagnosis: Mapping[str, str] | None = None,
) -> Returned:
    return Returned(
        status="ok",
        state=state,
        requested=requested,
        tolerance=tolerance or {},
        note=storable(note),
        diagnosis=diagnosis or {},
        memory=memory,
    )
