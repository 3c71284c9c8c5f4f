"""Stop and resume torchdata's StatefulDataLoader. The rest of its epoch and the next must be the same."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from stopping import BATCH, SAMPLES, STOPS, report
from torchdata.stateful_dataloader import StatefulDataLoader

REQUIRES = ["torchdata.stateful_dataloader"]
SETUP = None


class Stream(torch.utils.data.IterableDataset):
    """This dataset has no state of its own, so the loader has to run it forward."""

    def __iter__(self) -> Iterator[int]:
        worker = torch.utils.data.get_worker_info()
        return iter(range(worker.id, SAMPLES, worker.num_workers) if worker else range(SAMPLES))


def make_loader(order: str, workers: int) -> Any:
    torch.manual_seed(7)
    data = Stream() if order == "stream" else range(SAMPLES)
    return StatefulDataLoader(data, BATCH, shuffle=order == "shuffled" or None, num_workers=workers)


def save(directory: Path, order: str = "plain", workers: int = 0, stop: str = "mid-epoch") -> Any:
    loader, (epochs, batches) = make_loader(order, workers), STOPS[stop]
    for _epoch in range(epochs):
        list(loader)
    running = iter(loader)
    list(itertools.islice(running, batches))
    torch.save({"loader": loader.state_dict(), "generator": torch.get_rng_state()}, directory / "data.pt")
    return report([loader if batches is None else running, loader])


def load(directory: Path, order: str = "plain", workers: int = 0, stop: str = "mid-epoch") -> Any:
    loader, state = make_loader(order, workers), torch.load(directory / "data.pt", weights_only=False)
    loader.load_state_dict(state["loader"])
    torch.set_rng_state(state["generator"])
    return report([loader, loader])
