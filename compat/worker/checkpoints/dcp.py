"""Read and write a folder of torch's distributed checkpoint (DCP)."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from ..runtimes.torch_arrays import distribute, torch_mesh
from .leaves import Wanted, everything, leaves_of
from .spool import MappedSpools
from .torch_file import TensorMaker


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
        batch[name] = empty_like_entry(entry)
        if hasattr(entry, "size"):
            size += batch[name].nbytes
            if entry.size and torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
                batch[name] = distribute(batch[name], torch_mesh(torch.distributed.get_world_size()), 0)
        if size >= 1 << 27:
            yield from entries_of(fill_entries(batch, path, metadata))
            batch, size = {}, 0
    yield from entries_of(fill_entries(batch, path, metadata)) if batch else ()


def read_rank_by_rank(path: Path) -> Iterator[tuple[Any, Any]]:
    """Read a save with `use_collectives=False`. Split tensors are put together; all else is given for each rank."""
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
            template = batch if batch and is_split else {name: empty_like_entry(entry)}
            batch = fill_entries(template, path, described[rank])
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
            keys, room = metadata.planner_data[name], empty_like_entry(entry)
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


def empty_like_entry(entry: Any) -> Any:
    return torch.empty(entry.size, dtype=entry.properties.dtype) if hasattr(entry, "size") else None


def fill_entries(batch: dict[str, Any], path: Path, metadata: Any) -> dict[str, Any]:
    class CachedReader(dcp.FileSystemReader):
        def read_metadata(self, *arguments: Any, **options: Any) -> Any:
            return metadata  # so that it is not read again for each batch

    # dcp.load of torch 2.3 would drop the values that are not tensors.
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    dcp.load_state_dict(batch, CachedReader(path), planner=planner, no_dist=not torch.distributed.is_initialized())
    return batch


@dataclasses.dataclass
class OneEntry:
    """This wrapper keeps DCP from taking apart a dict that torch 2.3 stored whole, and that a load gives back whole."""

    value: Any


class OneEntryPlanner(dcp.DefaultSavePlanner):
    def transform_object(self, item: Any, value: Any) -> Any:
        return super().transform_object(item, value.value if isinstance(value, OneEntry) else value)


def write_dcp(spools: MappedSpools, target: Path) -> None:
    """Write from one rank. DCP reshards as it loads, so any world size can read the result."""
    dcp.save(spools.tree(TensorMaker(spools).leaf, OneEntry), checkpoint_id=target, planner=OneEntryPlanner())
