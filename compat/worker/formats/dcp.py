"""Save and load a tree with torch.distributed.checkpoint (DCP), or in a format that is exported from it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed.checkpoint as dcp

from ..failures import require
from ..runtimes.torch_arrays import distribute_like, gather_tree
from .files import export_phase, flatten, native, nest_like, read_safetensors, write_safetensors


def probe_dcp(action: str, async_save: bool = False, small_files: bool = False) -> None:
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


def save_consolidated(directory: Path, tree: Any) -> None:
    """Save with DCP, and turn that into one torch.save file, which the format `torch_file` loads."""
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    save_dcp(directory, tree)
    if torch.distributed.get_rank() == 0:
        dcp_to_torch_save(directory / "dcp", directory / "state.pt")


def export_from_torch(directory: Path, tree: Any, live: bool, write: Callable[[dict[str, Any]], None]) -> None:
    """Save with DCP, read that back, and hand the tensors to `write` by name.

    With `live`, it gets the tensors in memory, which keep their strides and share their storage.
    """
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    save_dcp(directory, flatten(tree))
    with export_phase():
        flat = flatten(gather_tree(tree)) if live else {}
        if torch.distributed.get_rank() == 0:
            if not live:
                dcp_to_torch_save(directory / "dcp", directory / "whole.pt")
                flat = torch.load(directory / "whole.pt", weights_only=False)
            write(flat)


def save_torch_npz(directory: Path, tree: Any, live: bool = False) -> None:
    def write(flat: dict[str, Any]) -> None:
        np.savez(directory / "export.npz", **{name: native(tensor.numpy) for name, tensor in flat.items()})

    export_from_torch(directory, tree, live, write)


def load_torch_npz(directory: Path, target: Any) -> Any:
    def place(values: Any, like: Any) -> Any:
        return distribute_like(native(torch.from_numpy, values), like)

    with np.load(directory / "export.npz") as file:
        return nest_like(target, dict(file), place)


def save_torch_safetensors(directory: Path, tree: Any, index: bool = False, live: bool = False) -> None:
    import safetensors.torch

    def write(flat: dict[str, Any]) -> None:
        write_safetensors(safetensors.torch.save_file, flat, directory / "export", index)

    export_from_torch(directory, tree, live, write)


def load_torch_safetensors(directory: Path, target: Any) -> Any:
    import safetensors.torch

    return nest_like(target, read_safetensors(safetensors.torch.load_file, directory / "export"), distribute_like)


def probe_dcp_safetensors(action: str) -> None:
    require(["torch.distributed.checkpoint.HuggingFaceStorageReader"])


def save_dcp_safetensors(directory: Path, tree: Any) -> None:
    def write(flat: dict[str, Any]) -> None:
        dcp.save(flat, storage_writer=dcp.HuggingFaceStorageWriter(str(directory / "export")), no_dist=True)

    export_from_torch(directory, tree, False, write)


def load_dcp_safetensors(directory: Path, target: Any) -> Any:
    flat = flatten(target)
    dcp.load(flat, storage_reader=dcp.HuggingFaceStorageReader(str(directory / "export")))
    return nest_like(target, flat, lambda loaded, _: loaded)
