"""torch.distributed.checkpoint, which loads in place."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp

from ..failures import require


def probe(action: str, async_save: bool = False, small_files: bool = False) -> None:
    if async_save:
        require(["torch.distributed.checkpoint.async_save"])


def save_dcp(directory: Path, tree: Any, async_save: bool = False, small_files: bool = False) -> None:
    writer = dcp.FileSystemWriter(directory / "dcp", single_file_per_rank=not small_files)
    if async_save:
        dcp.async_save(tree, storage_writer=writer).result()
    else:
        dcp.save(tree, storage_writer=writer)


def load_dcp(directory: Path, target: Any) -> Any:
    dcp.load(target, storage_reader=dcp.FileSystemReader(directory / "dcp"))
    return target
