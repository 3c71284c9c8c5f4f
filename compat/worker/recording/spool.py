"""Carry leaves from one stack to another in one file: a dense array as its bytes, and all else as a pickle."""

from __future__ import annotations

import contextlib
import io
import json
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..records import PYTHON_NUMBER, Record
from ..spooled import INDEX, Form, Spooled
from .arrays import bytes_of_tensor, is_tensor
from .observer import bytes_of_array
from .streaming import LeafCallback, Storages

ALIGNMENT = 64


@contextlib.contextmanager
def spooling(folder: Path, storages: Storages | None) -> Iterator[LeafCallback]:
    """Write an index with a Spooled for each leaf. With `storages`, a tensor is a pickle that points at its storage."""
    index: list[Spooled] = []
    written: dict[str, int] = {}

    def spool(keys: tuple[str, ...], leaf: Any, record: Record) -> None:
        form: Form = "pickle"
        dtype, shape = "", []
        if record["kind"] == "array" and record["shards"] and not (storages and is_tensor(leaf)):
            dtype, shape = record["dtype"], record["shape"]
            forms: dict[str, Form] = {PYTHON_NUMBER: "number", "numpy scalar": "numpy scalar"}
            form = "tensor" if is_tensor(leaf) else forms.get(record["type"], "numpy")
            data = bytes_of_tensor(leaf) if is_tensor(leaf) else bytes_of_array(leaf)
        elif record["kind"] == "unread":
            data = b""
        else:
            pickled = io.BytesIO()
            (_StoragesApart(pickled, file, storages, written) if storages else pickle.Pickler(pickled, 4)).dump(leaf)
            data = pickled.getvalue()
        place = {"file": file.name, "offset": _append(file, data), "length": len(data)}
        index.append(Spooled(keys=list(keys), form=form, dtype=dtype, shape=shape, **place))  # type: ignore[typeddict-item]

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "leaves").open("wb") as file:
        file.write(bytes(ALIGNMENT))  # an empty file cannot be mapped
        yield spool
    (folder / INDEX).write_text(json.dumps(index))


class _StoragesApart(pickle.Pickler):
    """Writes each storage into the spool once, so that views and tied weights go on sharing it."""

    def __init__(self, pickled: IO[bytes], spool: IO[bytes], storages: Storages, written: dict[str, int]) -> None:
        super().__init__(pickled, 4)
        self._spool, self._storages, self._written = spool, storages, written

    def persistent_id(self, node: Any) -> tuple[int, int, str, str] | None:
        torch = sys.modules.get("torch")
        if not torch or not isinstance(node, (torch.UntypedStorage, torch.TypedStorage)):
            return None
        storage = getattr(node, "_untyped_storage", node)
        name, device = self._storages.name_and_device(storage)
        if not name or name not in self._written:
            self._written[name] = _append(self._spool, bytes_of_tensor(torch.empty(0, dtype=torch.uint8).set_(storage)))
        return self._written[name], storage.nbytes(), str(getattr(node, "dtype", "uint8")).split(".")[-1], device


def _append(file: IO[bytes], data: bytes | memoryview) -> int:
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = file.tell()
    file.write(data)
    return offset
