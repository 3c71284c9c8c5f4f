"""DCP's Hugging Face storage writer and reader."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp

from ..exports.files import flatten, nest_like
from ..exports.from_torch import export_from_torch
from ..failures import require


def probe(action: str) -> None:
    require(["torch.distributed.checkpoint.HuggingFaceStorageReader"])


def save_dcp_safetensors(directory: Path, tree: Any) -> None:
    def write(flat: dict[str, Any]) -> None:
        dcp.save(flat, storage_writer=dcp.HuggingFaceStorageWriter(str(directory / "export")), no_dist=True)

    export_from_torch(directory, tree, False, write)


def load_dcp_safetensors(directory: Path, target: Any) -> Any:
    flat = flatten(target)
    dcp.load(flat, storage_reader=dcp.HuggingFaceStorageReader(str(directory / "export")))
    return nest_like(target, flat, lambda loaded, _: loaded)
