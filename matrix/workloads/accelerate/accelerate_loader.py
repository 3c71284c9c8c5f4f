"""Resume a loader that accelerate has prepared, with `load_state` and `skip_first_batches` as its examples do."""

import itertools
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from stopping import BATCH, SAMPLES, STOPS, report

REQUIRES = ["accelerate"]


def prepare_loader(order: str, workers: int, stateful: bool) -> tuple[Any, Any]:
    set_seed(7)
    options = {"use_seedable_sampler": order == "seedable", **({"use_stateful_dataloader": True} if stateful else {})}
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    loader = torch.utils.data.DataLoader(range(SAMPLES), BATCH, shuffle=order != "plain", num_workers=workers)
    return accelerator, accelerator.prepare(loader)


def epoch_of(loader: Any, number: int) -> Any:
    if not getattr(loader, "use_stateful_dataloader", False):  # which is meant to know its own position
        loader.set_epoch(number)
    yield from loader


def save(
    directory: Path, order: str = "plain", workers: int = 0, stop: str = "mid-epoch", stateful: bool = False
) -> Any:
    (accelerator, loader), (epoch, batches) = prepare_loader(order, workers, stateful), STOPS[stop]
    for earlier in range(epoch):
        list(epoch_of(loader, earlier))
    running = epoch_of(loader, epoch)
    list(itertools.islice(running, batches))
    accelerator.save_state(directory)
    return report([*([running] if batches else []), epoch_of(loader, epoch + 1)])


def load(
    directory: Path, order: str = "plain", workers: int = 0, stop: str = "mid-epoch", stateful: bool = False
) -> Any:
    """The script itself knows its epoch and its step, as it would from the name of the folder."""
    (accelerator, loader), (epoch, batches) = prepare_loader(order, workers, stateful), STOPS[stop]
    accelerator.load_state(directory)
    if not batches:
        return report([epoch_of(loader, epoch + 1)])
    rest = loader if stateful else accelerator.skip_first_batches(loader, batches)
    return report([epoch_of(rest, epoch), epoch_of(loader, epoch + 1)])
