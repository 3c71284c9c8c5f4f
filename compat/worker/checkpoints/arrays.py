"""Read the array files of NumPy and HDF5, and ask Keras whether it takes one of the latter."""

from __future__ import annotations

import builtins
import importlib.util
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .pickles import load_each

# `ask_keras` gives one of these answers as the key of a leaf.
LOADED, WEIGHTS_ALONE, NEEDS_TRUST, NEEDS_KERAS = "loaded", "weights alone", "needs trust", "needs keras"
# Older releases of Keras import whatever a model names, and run its lambdas, even in their safe mode.
OWN_MODULE = re.compile(
    r"(tf_)?keras(\.(src\.)?(layers|models|engine|initializers|regularizers|constraints|optimizers|losses|metrics"
    r"|activations|ops|dtype_policies|mixed_precision|quantizers|trainers|legacy)(\.\w+)*)?"
)
RUNS_CODE = ("Lambda", "TFOpLambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer")
# An optimiser that has made no step holds its count and its rate.
UNBUILT_OPTIMISER = 2


def read_numpy(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from arrays_in(path, allow_pickle=False)


def read_numpy_trusted(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from arrays_in(path, allow_pickle=True)


def arrays_in(path: Path, allow_pickle: bool) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"PK":
            yield from load_each(file, lambda: np.load(file, allow_pickle=allow_pickle))
            return
        with np.load(file, allow_pickle=allow_pickle) as archive:
            yield from (((name,), archive[name]) for name in archive.files)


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
            if head.read(2) == b"PK":  # a .keras file is a zip file
                path = Path(zipfile.ZipFile(path).extract("model.weights.h5", folder))
        with h5py.File(path, "r") as file:
            names = ["/"]
            file.visit(names.append)
            yield from ((name, file[name]) for name in names)


def ask_keras(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from ((keys, 1) for keys in _answers(path, trust=False))


def ask_keras_trusted(path: Path) -> Iterator[tuple[Any, Any]]:
    yield from ((keys, 1) for keys in _answers(path, trust=True))


def _answers(path: Path, trust: bool) -> list[tuple[str, ...]]:
    configs, optimiser = _contents(path)
    if not configs:
        return [(WEIGHTS_ALONE,)]
    if not trust and (foreign := sorted(set(_foreign_names(configs)))):
        return [(NEEDS_TRUST, name) for name in foreign]
    backend = next(filter(importlib.util.find_spec, ("jax", "torch", "tensorflow")), None)
    if not backend or not importlib.util.find_spec("keras"):
        return [(NEEDS_KERAS,)]
    os.environ["KERAS_BACKEND"] = backend
    import keras

    with tempfile.TemporaryDirectory() as folder:  # when memory is short, Keras unpacks beside the file
        (link := Path(folder, path.name)).symlink_to(path.absolute())
        model = keras.models.load_model(str(link), safe_mode=not trust)
    variables = getattr(getattr(model, "optimizer", None), "variables", [])
    restored = len(variables() if callable(variables) else variables)
    if optimiser > UNBUILT_OPTIMISER and restored != optimiser:
        raise ValueError(
            f"Keras starts the optimiser afresh: the file has {optimiser} variables, and it has {restored}"
        )
    return [(LOADED,)]


def _contents(path: Path) -> tuple[list[Any], int]:
    """Return the descriptions of the model, if it has any, and the number of its optimiser's variables."""
    import h5py

    if zipfile.is_zipfile(path) and not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive, h5py.File(archive.open("model.weights.h5"), "r") as file:
            return [json.loads(archive.read("config.json"))], len(file.get("optimizer/vars", ()))
    with h5py.File(path, "r") as file:
        if path.name.endswith(".weights.h5") or "model_config" not in file.attrs:
            _require_weights_layout(file, path.name)
            return [], 0
        configs = [json.loads(file.attrs[name]) for name in ("model_config", "training_config") if name in file.attrs]
        return configs, len(file["optimizer_weights"].attrs["weight_names"]) if "optimizer_weights" in file else 0


def _require_weights_layout(file: Any, name: str) -> None:
    """Apply the rule of `load_weights`, which cannot run without the user's model: the name decides the layout."""
    paths: list[str] = []
    file.visit(paths.append)
    is_current = any("vars" in path.split("/") for path in paths)
    if name.endswith(".weights.h5") and not is_current:
        raise ValueError("Keras refuses it: its name ends in .weights.h5, but it is not laid out as such a file is")
    if is_current and not name.endswith(".weights.h5"):
        raise ValueError("Keras refuses it: it is laid out as a .weights.h5 file, so its name must end in that")
    group = file.get("model_weights", file)
    for layer in map(_text, group.attrs.get("layer_names", ())):
        weights = map(_text, group[layer].attrs.get("weight_names", ())) if layer in group else [""]
        if absent := [f"{layer}/{weight}" for weight in weights if f"{layer}/{weight}" not in group]:
            raise ValueError(f"Keras refuses it: it lists {absent[0]}, which is missing")


def _text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _foreign_names(node: Any) -> Iterator[str]:
    """Yield each class and function of a model's description that is not Keras's own, or that runs code."""
    if isinstance(node, dict) and "class_name" in node:
        module, name = node.get("module"), str(node["class_name"])
        is_function = name == "function"
        name = str(node.get("config")) if is_function else name
        # Keras says of its own losses and activations that they are built in.
        is_own = not hasattr(builtins, name) if module == "builtins" else OWN_MODULE.fullmatch(str(module or "keras"))
        is_custom = not module and node.get("registered_name") and not is_function
        if name in RUNS_CODE or is_custom or not is_own or not name.isidentifier():
            yield f"{module}.{name}" if module else name
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _foreign_names(child)
