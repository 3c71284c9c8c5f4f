"""Stop a Grain iterator, and resume it through its `get_state` and `set_state`."""

import itertools
import json
from pathlib import Path
from typing import Any

import grain.python as grain
from stopping import BATCH, SAMPLES, STOPS, report

REQUIRES = ["grain.python"]
SETUP = None
EPOCH = SAMPLES // BATCH


def iterator(api: str = "loader", order: str = "plain", workers: int = 0) -> Any:
    if api == "dataset":
        data = grain.MapDataset.source(range(SAMPLES))
        return iter((data.shuffle(seed=7) if order == "shuffled" else data).repeat().batch(BATCH).to_iter_dataset())
    sampler = grain.IndexSampler(SAMPLES, grain.NoSharding(), shuffle=order == "shuffled", seed=7)
    source, operations = grain.RangeDataSource(0, SAMPLES, 1), [grain.Batch(BATCH)]
    return iter(grain.DataLoader(data_source=source, sampler=sampler, operations=operations, worker_count=workers))


def report_next_epochs(batches: Any, stop: str) -> Any:
    return report([itertools.islice(batches, EPOCH - (STOPS[stop][1] or 0)), itertools.islice(batches, EPOCH)])


def save(directory: Path, stop: str = "mid-epoch", **how: Any) -> Any:
    batches, (epochs, more) = iterator(**how), STOPS[stop]
    list(itertools.islice(batches, epochs * EPOCH + (more or EPOCH)))
    state = batches.get_state()  # bytes of a loader, and a dict of a dataset
    (directory / "state.json").write_bytes(state if isinstance(state, bytes) else json.dumps(state).encode())
    return report_next_epochs(batches, stop)


def load(directory: Path, stop: str = "mid-epoch", **how: Any) -> Any:
    batches, state = iterator(**how), (directory / "state.json").read_bytes()
    batches.set_state(json.loads(state) if how.get("api") == "dataset" else state)
    return report_next_epochs(batches, stop)
