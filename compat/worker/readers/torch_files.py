"""A torch.save file, and a DCP folder."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from ..runtimes.torch_arrays import distribute, torch_mesh
from .pickles import guarded_pickle
from .shards import files_of
from .trees import Wanted, everything, leaves_of

# Gives the `map_location` for one load of a file.
Location = Callable[[Path], Any]


def on_cpu(file: Path) -> Any:
    return "cpu"


def read_weights_only(path: Path, location: Location = on_cpu) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, location, weights_only=True)


def read_through_allow_list(path: Path, location: Location = on_cpu) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, location, weights_only=False, pickle_module=guarded_pickle())


def read_trusted(path: Path, location: Location = on_cpu) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, location, weights_only=False, pickle_module=pickle)


def mapped_leaves(path: Path, location: Location, **options: Any) -> Iterator[tuple[Any, Any]]:
    """The zip format is mapped, not read. Mapping it anew now and then lets go of the pages that were seen."""
    for file in files_of(path):
        with file.open("rb") as opened:
            done, can_map = 0, opened.read(2) == b"PK"
        while True:
            leaves = list(leaves_of(torch.load(str(file), location(file), mmap=can_map, **options)))[done:]
            size = 0
            leaves.reverse()
            while leaves and not (can_map and size > 1 << 28):
                keys, leaf = leaves.pop()
                leaf = getattr(leaf, "_local_tensor", leaf)  # of a DTensor, the file holds one rank's part
                is_dense = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_nested
                done, size = done + 1, size + (leaf.nbytes if is_dense else 0)
                yield keys, leaf
            if not leaves:
                break


def read_key_by_key(path: Path, wanted: Wanted = everything) -> Iterator[tuple[Any, Any]]:
    if not (path / ".metadata").exists():
        yield from read_rank_by_rank(path)
        return
    metadata = dcp.FileSystemReader(path).read_metadata()
    batch: dict[str, Any] = {}
    size = 0
    for name, entry in metadata.state_dict_metadata.items():
        if hasattr(entry, "size") and not wanted((name,)):
            continue
        batch[name] = room_for(entry)
        if hasattr(entry, "size"):
            size += batch[name].nbytes
            if entry.size and torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
                batch[name] = distribute(batch[name], torch_mesh(torch.distributed.get_world_size()), 0)
        if size >= 1 << 27:
            yield from entries_of(filled(batch, path, metadata))
            batch, size = {}, 0
    yield from entries_of(filled(batch, path, metadata)) if batch else ()


def read_rank_by_rank(path: Path) -> Iterator[tuple[Any, Any]]:
    """Saved with `use_collectives=False`. A split tensor is put together, and all else is given for each rank."""
    reader = dcp.FileSystemReader(path)
    knows_ranks = inspect.signature(reader.read_metadata).parameters
    ranks = range(len(list(path.glob("__*.metadata"))))
    described = [reader.read_metadata(**{"rank": rank} if knows_ranks else {}) for rank in ranks]
    for name in dict.fromkeys(name for metadata in described for name in metadata.state_dict_metadata):
        entries = {
            r: each.state_dict_metadata[name] for r, each in enumerate(described) if name in each.state_dict_metadata
        }
        is_split = any(c.sizes != e.size for e in entries.values() for c in getattr(e, "chunks", ()))
        batch: dict[str, Any] = {}
        for rank, entry in entries.items():
            batch = filled(batch if batch and is_split else {name: room_for(entry)}, path, described[rank])
            if not is_split and len(ranks) > 1:
                yield from entries_of(batch, (f"rank_{rank}",))
        yield from entries_of(batch) if is_split or len(ranks) == 1 else ()


def entries_of(batch: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[Any, Any]]:
    for name, value in batch.items():
        yield from leaves_of(value, (*path, name))


def read_into_template(path: Path) -> Iterator[tuple[Any, Any]]:
    """Load as a trainer does: `dcp.load` fills a nested state in place. That is done for a few entries at a time."""
    if torch.__version__ < "2.4":  # its dcp.load leaves all but tensors unloaded
        yield from read_key_by_key(path)
        return
    metadata = dcp.FileSystemReader(path).read_metadata()
    entries = list(metadata.state_dict_metadata.items())[::-1]
    while entries:
        state: dict[str, Any] = {}
        places, size = {}, 0
        while entries and size < 1 << 27:
            name, entry = entries.pop()
            keys, room = metadata.planner_data[name], room_for(entry)
            holder_of(state, keys)[keys[-1]], places[name] = room, keys
            size += getattr(room, "nbytes", 0)
        dcp.load(state, checkpoint_id=path)
        yield from entries_of({name: holder_of(state, keys)[keys[-1]] for name, keys in places.items()})


def holder_of(node: Any, keys: tuple[Any, ...]) -> Any:
    """Make the containers down to the last key. A list is filled up with empty dicts, for which DCP has no entry."""
    for key, below in zip(keys, keys[1:]):
        if not (node[key] if isinstance(node, list) else node.get(key)):
            node[key] = [] if isinstance(below, int) else {}
        node = node[key]
        if isinstance(below, int):
            node += [{} for _ in range(len(node), below + 2)]
    return node


def room_for(entry: Any) -> Any:
    return torch.empty(entry.size, dtype=entry.properties.dtype) if hasattr(entry, "size") else None


def filled(batch: dict[str, Any], path: Path, metadata: Any) -> dict[str, Any]:
    class Reader(dcp.FileSystemReader):
        def read_metadata(self, *arguments: Any, **options: Any) -> Any:
            return metadata  # which was read once

    # dcp.load of torch 2.3 would drop the values that are not tensors.
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    dcp.load_state_dict(batch, Reader(path), planner=planner, no_dist=not torch.distributed.is_initialized())
    return batch
