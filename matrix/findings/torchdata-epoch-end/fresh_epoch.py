"""At the end of an epoch, save its number and not the loader's state. Let the order follow from that number."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stopping import BATCH, SAMPLES, report
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

REQUIRES = ["torchdata.stateful_dataloader"]
SETUP = None


def epochs(first: int) -> Iterator[Any]:
    sampler = DistributedSampler(range(SAMPLES), num_replicas=1, rank=0)
    sampler.set_epoch(first)  # Before torchdata 0.11, a loader draws its first order when it is made.
    loader = StatefulDataLoader(range(SAMPLES), BATCH, sampler=sampler)
    for number in range(first, 3):
        sampler.set_epoch(number)
        yield loader


def save(directory: Path) -> Any:
    running = epochs(0)
    list(next(running))
    (directory / "next_epoch").write_text("1")
    return report(running)


def load(directory: Path) -> Any:
    return report(epochs(int((directory / "next_epoch").read_text())))
