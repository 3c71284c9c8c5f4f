"""Say where a data loader is stopped, and report the batches that follow."""

from collections.abc import Iterable
from typing import Any

SAMPLES, BATCH = 24, 2
# Each stop comes after so many whole epochs and so many more batches. With None, the last loop has run to its end.
STOPS = {"mid-epoch": (0, 3), "epoch-end": (0, None), "later-epoch": (2, 3)}


def report(epochs: Iterable[Iterable[Any]]) -> dict[str, Any]:
    """Report the samples apart from their order, since lost or repeated samples are worse than another order."""
    orders = [[int(sample) for batch in epoch for sample in batch] for epoch in epochs]
    return {"next_samples": str([sorted(order) for order in orders]), "next_order": str(orders)}
