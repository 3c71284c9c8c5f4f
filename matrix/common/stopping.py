"""Where a data loader is stopped, and what is reported of the batches after that."""

from collections.abc import Iterable
from typing import Any

SAMPLES, BATCH = 24, 2
# Whole epochs before the one that is cut, and batches into that. With None, its loop has run to the end.
STOPS = {"mid-epoch": (0, 3), "epoch-end": (0, None), "later-epoch": (2, 3)}


def report(epochs: Iterable[Iterable[Any]]) -> dict[str, Any]:
    """Apart, since lost or repeated samples are worse than another order."""
    orders = [[int(sample) for batch in epoch for sample in batch] for epoch in epochs]
    return {"next_samples": str([sorted(order) for order in orders]), "next_order": str(orders)}
