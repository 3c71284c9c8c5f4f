"""Call set_epoch on the prepared loader itself, and only then skip_first_batches."""

from pathlib import Path
from typing import Any

import accelerate_loader
from stopping import STOPS, report

REQUIRES = ["accelerate"]
save = accelerate_loader.save


def load(directory: Path, order: str, stop: str) -> Any:
    (accelerator, loader), (epoch, batches) = accelerate_loader.prepare_loader(order, 0, False), STOPS[stop]
    accelerator.load_state(directory)
    loader.set_epoch(epoch)
    rest = accelerator.skip_first_batches(loader, batches)
    return report([accelerate_loader.epoch_of(rest, epoch), accelerate_loader.epoch_of(loader, epoch + 1)])
