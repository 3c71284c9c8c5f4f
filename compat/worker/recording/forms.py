"""Record what a checkpoint holds beside keys and values: the classes of its containers, and the traits of tensors."""

from __future__ import annotations

import copy
import hashlib
import itertools
import json
import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..records import ContainerForm
from .observer import Observer
from .store import Store


class Storages:
    """Tells the storages of a torch.save file apart, however often it is loaded, and knows the device of each."""

    def __init__(self) -> None:
        self._by_address: dict[int, tuple[str, str]] = {}

    def map_location(self, file: Path) -> Callable[[Any, str], Any]:
        """torch meets the storages of a file in the same order at each load."""
        self._by_address, numbers = {}, itertools.count()

        def leave_on_cpu(storage: Any, device: str) -> Any:
            self._by_address[storage.data_ptr()] = f"{next(numbers)} of {file}", device
            return storage

        return leave_on_cpu

    def name_and_device(self, storage: Any) -> tuple[str, str]:
        """The name is empty for a storage that nothing can share."""
        return self._by_address.get(storage.data_ptr(), ("", "cpu")) if storage.nbytes() else ("", "cpu")


def traits_of(tensor: Any, storages: Storages | None) -> dict[str, str]:
    """Without `storages`, leave out how the tensor lies in memory."""
    traits = {"attributes": _digest(vars(tensor))} if vars(tensor) else {}
    if type(tensor).__name__ not in ("Tensor", "Parameter"):
        traits["class"] = type(tensor).__name__
    if storages and str(tensor.layout) == "torch.strided" and not tensor.is_meta:
        traits["storage"], traits["device"] = storages.name_and_device(tensor.untyped_storage())
        traits["strides"] = f"{list(tensor.stride())} from {tensor.storage_offset()}"
    return traits


def form_of(container: Any, for_writer: bool) -> ContainerForm:
    attributes, versions = {}, {}
    if isinstance(container, (dict, list, tuple)):
        attributes = dict(getattr(container, "__dict__", {}))
    if isinstance(container, defaultdict):
        attributes["default_factory"] = container.default_factory
    if isinstance(metadata := attributes.get("_metadata"), Mapping) and all(type(key) is str for key in metadata):
        versions = {module: json.dumps(entry, sort_keys=True, default=repr) for module, entry in metadata.items()}
        del attributes["_metadata"]
    name, is_tuple = type(container).__name__, isinstance(container, tuple)
    digest = _digest(attributes) if attributes else ""
    form = ContainerForm(type=name, is_tuple=is_tuple, attributes=digest, versions=versions, shell="", keys={})
    if for_writer and type(container) not in (dict, list, tuple):
        form["shell"] = pickle.dumps(_emptied(container), 4).hex()
    if for_writer and isinstance(container, Mapping):
        others = [key for key in container if type(key) is not int and not (type(key) is str and key.isascii())]
        form["keys"] = {" ".join(Observer(Store(None)).key(key)): pickle.dumps(key, 4).hex() for key in others}
    return form


def _emptied(container: Any) -> Any:
    """Return a copy with no children, or the class of a container that cannot be changed."""
    if not isinstance(container, (dict, list)):
        return type(container)
    shell = copy.copy(container)
    shell.clear()
    return shell


def _digest(attributes: dict[str, Any]) -> str:
    record = Observer(Store(None)).observe(dict(sorted(attributes.items())), static=True)
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
