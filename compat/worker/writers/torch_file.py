"""One torch.save file."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from ..failures import UnsupportedError
from ..spooled import Spooled
from .spools import Spools


class Tensors:
    """Makes the leaves of a state for torch, with tensors whose memory is the spool's."""

    def __init__(self, spools: Spools) -> None:
        self._spools = spools
        self._storages: dict[tuple[str, int], Any] = {}
        self.devices: dict[int, str] = {}  # by the address of a storage, where the source had it

    def leaf(self, source: Spooled) -> Any:
        if source["form"] == "pickle":
            unpickler = type("Unpickler", (pickle.Unpickler,), {})(io.BytesIO(self._spools.data(source)))
            unpickler.persistent_load = lambda place: self._storage(source, *place)
            return unpickler.load()
        if source["form"] != "tensor":
            return self._spools.value(source)
        return self._flat(source, _dtype(source["dtype"], source)).reshape(source["shape"])

    def _flat(self, source: Spooled, dtype: Any) -> Any:
        data = self._spools.data(source)
        return torch.frombuffer(data, dtype=dtype) if source["length"] else torch.empty(0, dtype=dtype)

    def _storage(self, source: Spooled, offset: int, length: int, dtype: str, device: str) -> Any:
        place = source["file"], offset
        if not length:
            storage = torch.UntypedStorage(0)
        elif (storage := self._storages.get(place)) is None:  # type: ignore[assignment,unused-ignore]
            storage = self._flat({**source, "offset": offset, "length": length}, torch.uint8).untyped_storage()
            self._storages[place], self.devices[storage.data_ptr()] = storage, device
        return torch.TypedStorage(wrap_storage=storage, dtype=_dtype(dtype, source), _internal=True)


def write(spools: Spools, target: Path) -> None:
    tensors = Tensors(spools)
    torch.serialization.register_package(0, lambda storage: tensors.devices.get(storage.data_ptr()), lambda *_: None)
    try:
        torch.save(spools.tree(tensors.leaf), target)
    finally:
        torch.serialization._package_registry.pop(0)  # torch has no call that takes it back


def _dtype(name: str, source: Spooled) -> Any:
    if not hasattr(torch, name):
        raise UnsupportedError(f"this torch has no {name}, the dtype of {'/'.join(source['keys'])}")
    return getattr(torch, name)
