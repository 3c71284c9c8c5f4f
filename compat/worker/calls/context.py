"""What every call is given, and how it answers."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..messages import CallJob, Returned
from ..recording.first_format import FirstFormatObserver
from ..recording.observer import Observer
from ..recording.store import Store
from ..records import Record
from ..wire import storable


@dataclasses.dataclass(frozen=True)
class Context:
    job: CallJob
    held: list[Any]  # what the load before this call returned, if there was one in this step

    @property
    def directory(self) -> Path:
        return Path(self.job["directory"])

    def record(self, tree: Any, values: bool = True) -> Record:
        observer = FirstFormatObserver if self.job["record_format"] == 1 else Observer
        return observer(Store(Path(self.job["spill"]), values)).observe(tree)


def returned(
    state: Record,
    requested: Record | None = None,
    tolerance: Mapping[str, tuple[float, float]] | None = None,
    note: str = "",
    memory: int = 0,
) -> Returned:
    return Returned(
        status="ok", state=state, requested=requested, tolerance=tolerance or {}, note=storable(note), memory=memory
    )
