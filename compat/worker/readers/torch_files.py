"""A torch.save file, and a DCP folder."""

from __future__ import annotations

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from ..runtimes.torch_arrays import distribute, torch_mesh
from .pickles import guarded_pickle
from .trees import leaves_of


def read_weights_only(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, weights_only=True)


def read_through_allow_list(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, weights_only=False, pickle_module=guarded_pickle())


def read_trusted(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, weights_only=False, pickle_module=pickle)


def mapped_leaves(path: Path, **options: Any) -> Iterator[tuple[Any, Any]]:
    """The zip format is mapped, not read. Mapping it anew now and then lets go of the pages that were seen."""
    done, can_map = 0, zipfile.is_zipfile(path)
    while leaves := list(leaves_of(torch.load(str(path), map_location="cpu", mmap=can_map, **options)))[done:]:
        size = 0
        while leaves and not (can_map and size > 1 << 28):
            keys, leaf = leaves.pop(0)
            done, size = done + 1, size + getattr(leaf, "nbytes", 0)
            yield keys, leaf
        if not leaves:
            return


def read_key_by_key(path: Path) -> Iterator[tuple[Any, Any]]:
    batch: dict[str, Any] = {}
    size = 0
    metadata = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
    for position, (name, entry) in enumerate(metadata.items(), 1):
        batch[name] = None
        if hasattr(entry, "size"):
            batch[name] = torch.empty(entry.size, dtype=entry.properties.dtype)
            size += batch[name].nbytes
            if entry.size and torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
                batch[name] = distribute(batch[name], torch_mesh(torch.distributed.get_world_size()), 0)
        if size >= 1 << 27 or position == len(metadata):
            # dcp.load of torch 2.3 would drop the values that are not tensors.
            planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
            dcp.load_state_dict(
                batch, dcp.FileSystemReader(path), planner=planner, no_dist=not torch.distributed.is_initialized()
            )
            yield from leaves_of(batch)
            batch, size = {}, 0
