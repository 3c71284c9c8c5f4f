"""Read and write a torch.save file."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..failures import UnsupportedError
from .leaves import leaves_of, shard_files
from .pickles import guarded_pickle
from .spool import MappedSpools, SpooledLeaf

# It returns the `map_location` for one load of a file.
MapLocation = Callable[[Path], Any]


def on_cpu(file: Path) -> Any:
    return "cpu"


def read_weights_only(path: Path, location: MapLocation = on_cpu) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, location, weights_only=True)


def read_through_allow_list(path: Path, location: MapLocation = on_cpu) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, location, weights_only=False, pickle_module=guarded_pickle())


def read_as_plain_data(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, on_cpu, weights_only=False, pickle_module=guarded_pickle(as_plain_data=True))


def read_trusted(path: Path, location: MapLocation = on_cpu) -> Iterator[tuple[Any, Any]]:
    yield from mapped_leaves(path, location, weights_only=False, pickle_module=pickle)


def mapped_leaves(path: Path, location: MapLocation, **options: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the leaves of each shard. A zip file is mapped anew now and then, to release the pages that were seen."""
    for file in shard_files(path):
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


class TensorMaker:
    """A maker builds the leaves of a state for torch, with tensors whose memory is the spool's."""

    def __init__(self, spools: MappedSpools) -> None:
        self._spools = spools
        self._storages: dict[tuple[str, int], Any] = {}
        self.devices: dict[int, str] = {}  # the storage at each address had this device in the source

    def leaf(self, source: SpooledLeaf) -> Any:
        if source["form"] == "pickle":
            unpickler = type("Unpickler", (pickle.Unpickler,), {})(io.BytesIO(self._spools.data(source)))
            unpickler.persistent_load = lambda place: self._storage(source, *place)
            return unpickler.load()
        if source["form"] != "tensor":
            return self._spools.value(source)
        return self._flat(source, _dtype(source["dtype"], source)).reshape(source["shape"])

    def _flat(self, source: SpooledLeaf, dtype: Any) -> Any:
        data = self._spools.data(source)
        return torch.frombuffer(data, dtype=dtype) if source["length"] else torch.empty(0, dtype=dtype)

    def _storage(self, source: SpooledLeaf, offset: int, length: int, dtype: str, device: str) -> Any:
        place = source["file"], offset
        if not length:
            storage = torch.UntypedStorage(0)
        elif (storage := self._storages.get(place)) is None:  # type: ignore[assignment,unused-ignore]
            storage = self._flat({**source, "offset": offset, "length": length}, torch.uint8).untyped_storage()
            self._storages[place], self.devices[storage.data_ptr()] = storage, device
        return torch.TypedStorage(wrap_storage=storage, dtype=_dtype(dtype, source), _internal=True)


def write_torch_file(spools: MappedSpools, target: Path) -> None:
    maker = TensorMaker(spools)
    torch.serialization.register_package(0, lambda storage: maker.devices.get(storage.data_ptr()), lambda *_: None)
    try:
        torch.save(spools.tree(maker.leaf), target)
    finally:
        torch.serialization._package_registry.pop(0)  # torch has no call that takes it back


def _dtype(name: str, source: SpooledLeaf) -> Any:
    if not hasattr(torch, name):
        raise UnsupportedError(f"this torch has no {name}, the dtype of {'/'.join(source['keys'])}")
    return getattr(torch, name)
