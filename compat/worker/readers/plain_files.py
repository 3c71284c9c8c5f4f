"""Files that need no framework: JSON, NumPy's, HDF5 and plain pickles."""

from __future__ import annotations

import json
import pickle
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .pickles import guarded_pickle
from .trees import InList, leaves_of


def read_json(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from leaves_of(json.loads(path.read_bytes()))


def read_numpy(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from arrays_in(path, allow_pickle=False)


def read_numpy_trusted(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from arrays_in(path, allow_pickle=True)


def arrays_in(path: Path, allow_pickle: bool) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"PK":
            yield from one_after_the_other(file, lambda: np.load(file, allow_pickle=allow_pickle))
            return
        with np.load(file, allow_pickle=allow_pickle) as archive:
            yield from (((name,), archive[name]) for name in archive.files)


def read_pickle(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        yield from one_after_the_other(file, lambda: guarded_pickle().load(file))


def read_pickle_trusted(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        yield from one_after_the_other(file, lambda: pickle.load(file))


def one_after_the_other(file: Any, load: Any) -> Iterator[tuple[Any, Any]]:
    """Several count as a list."""
    position = 0
    while not position or file.peek(1):
        loaded = load()
        yield from leaves_of(loaded, (InList(position),) if position or file.peek(1) else ())
        position += 1


def read_hdf5(path: Path) -> Iterator[tuple[Any, Any]]:
    for name, node in hdf5_nodes(path):
        if hasattr(node, "dtype"):
            yield tuple(name.split("/")), node[()]


def read_hdf5_attributes(path: Path) -> Iterator[tuple[Any, Any]]:
    for name, node in hdf5_nodes(path):
        yield from (((f"{name}/{key}".lstrip("/"),), repr(np.asarray(node.attrs[key]).tolist())) for key in node.attrs)


def hdf5_nodes(path: Path) -> Iterator[tuple[str, Any]]:
    import h5py

    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as head:
            if head.read(2) == b"PK":  # a .keras file
                path = Path(zipfile.ZipFile(path).extract("model.weights.h5", folder))
        with h5py.File(path, "r") as file:
            names = ["/"]
            file.visit(names.append)
            yield from ((name, file[name]) for name in names)
