"""Carry leaves from one stack to another in one file: a dense array as its bytes, and all else as a pickle."""

from __future__ import annotations

import contextlib
import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..records import PYTHON_NUMBER, Record
from ..spooled import INDEX, Form, Spooled
from .observer import bytes_of_array
from .streaming import Also
from .torch_leaves import bytes_of_tensor, is_tensor

ALIGNMENT = 64


@contextlib.contextmanager
def spooling(folder: Path) -> Iterator[Also]:
    """The index lists a Spooled for each leaf."""
    index: list[Spooled] = []

    def spool(keys: tuple[str, ...], leaf: Any, record: Record) -> None:
        form: Form = "pickle"
        dtype, shape = "", []
        if record["kind"] == "array" and record["shards"]:
            dtype, shape = record["dtype"], record["shape"]
            forms: dict[str, Form] = {PYTHON_NUMBER: "number", "numpy scalar": "numpy scalar"}
            form = "tensor" if is_tensor(leaf) else forms.get(record["type"], "numpy")
            data = bytes_of_tensor(leaf) if is_tensor(leaf) else bytes_of_array(leaf)
        else:
            data = pickle.dumps(leaf, 4) if record["kind"] != "unread" else b""
        file.write(bytes(-file.tell() % ALIGNMENT))
        place = {"file": file.name, "offset": file.tell(), "length": file.write(data)}
        index.append(Spooled(keys=list(keys), form=form, dtype=dtype, shape=shape, **place))  # type: ignore[typeddict-item]

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "leaves").open("wb") as file:
        file.write(bytes(ALIGNMENT))  # an empty file cannot be mapped
        yield spool
    (folder / INDEX).write_text(json.dumps(index))
