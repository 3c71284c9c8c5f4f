"""Carry leaves from one stack to another in a spool: one file with each dense array's bytes, and all else pickled.

A recipe writes the spool and its index. The host turns the index into a plan, and a writer builds the state from that.
"""

from __future__ import annotations

import contextlib
import io
import json
import mmap
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, TypedDict, Union, cast

from ..recording.arrays import bytes_of_tensor, is_tensor
from ..recording.observer import bytes_of_array
from ..records import PYTHON_NUMBER, Record

SPOOL_INDEX = "index.json"
ALIGNMENT = 64
# A safetensors header has these names for the spool's dtypes. The host refuses any other before it plans such a file.
SAFETENSORS_DTYPES = {
    **{f"{name}{bits}": f"{name[0].upper()}{bits}" for name in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
}
Form = Literal["tensor", "numpy", "numpy scalar", "number", "pickle", "random key"]
# A dict's key is given as its text, or as a pickle in hex.
KeyKind = Literal["str", "int", "float", "pickle"]
# It returns a name that a tensor's storage has in each load of its file, and the storage's device.
IdentifyStorage = Callable[[Any], tuple[str, str]]


class SpooledLeaf(TypedDict):
    keys: list[str]
    form: Form
    dtype: str  # a random key has the name of its generator here
    shape: list[int]
    file: str
    offset: int
    length: int


class PlannedContainer(TypedDict):
    base: Literal["dict", "list", "tuple"]
    shell: str  # it is an empty container of the same class, pickled; a plain container has none
    modules: dict[str, str]  # it maps each name in its `_metadata` to the name that the entry has in the shell
    is_one_entry: bool  # DCP stored it whole
    children: list[tuple[KeyKind, str, PlannedNode]]


PlannedNode = Union[PlannedContainer, SpooledLeaf]


class WritePlan(TypedDict):
    state: PlannedNode
    header: dict[str, str]  # only safetensors has notes in a header


@contextlib.contextmanager
def spool_writer(folder: Path, identify: IdentifyStorage | None) -> Iterator[Callable[..., None]]:
    """Yield a function that spools one leaf, and write the index at the end.

    With `identify`, a tensor becomes a pickle that points at its storage.
    """
    index: list[SpooledLeaf] = []
    written: dict[str, int] = {}

    def spool(keys: tuple[str, ...], leaf: Any, record: Record) -> None:
        form: Form = "pickle"
        dtype, shape = "", []
        if record["kind"] == "array" and record["shards"] and not (identify and is_tensor(leaf)):
            dtype, shape = record["dtype"], record["shape"]
            forms: dict[str, Form] = {PYTHON_NUMBER: "number", "numpy scalar": "numpy scalar"}
            form = "tensor" if is_tensor(leaf) else forms.get(record["type"], "numpy")
            data = bytes_of_tensor(leaf) if is_tensor(leaf) else bytes_of_array(leaf)
        elif record["kind"] == "unread":
            data = b""
        else:
            pickled = io.BytesIO()
            pickler = _Pickler(pickled, file, identify, written) if identify else pickle.Pickler(pickled, 4)
            pickler.dump(leaf)
            data = pickled.getvalue()
        place = {"file": file.name, "offset": _append(file, data), "length": len(data)}
        index.append(SpooledLeaf(keys=list(keys), form=form, dtype=dtype, shape=shape, **place))  # type: ignore[typeddict-item]

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "leaves").open("wb") as file:
        file.write(bytes(ALIGNMENT))  # an empty file cannot be mapped
        yield spool
    (folder / SPOOL_INDEX).write_text(json.dumps(index))


class _Pickler(pickle.Pickler):
    """This pickler writes each storage into the spool once, so that views and tied weights go on sharing it."""

    def __init__(
        self, pickled: IO[bytes], spool: IO[bytes], identify: IdentifyStorage, written: dict[str, int]
    ) -> None:
        super().__init__(pickled, 4)
        self._spool, self._identify, self._written = spool, identify, written

    def persistent_id(self, node: Any) -> tuple[int, int, str, str] | None:
        torch = sys.modules.get("torch")
        if not torch or not isinstance(node, (torch.UntypedStorage, torch.TypedStorage)):
            return None
        storage = getattr(node, "_untyped_storage", node)
        name, device = self._identify(storage)
        if not name or name not in self._written:
            self._written[name] = _append(self._spool, bytes_of_tensor(torch.empty(0, dtype=torch.uint8).set_(storage)))
        return self._written[name], storage.nbytes(), str(getattr(node, "dtype", "uint8")).split(".")[-1], device


def _append(file: IO[bytes], data: bytes | memoryview) -> int:
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = file.tell()
    file.write(data)
    return offset


class MappedSpools:
    """The spools give a writer its leaves, which are mapped from the disk and so take no memory for long."""

    def __init__(self, plan: WritePlan) -> None:
        self.plan = plan
        self._maps: dict[str, mmap.mmap] = {}
        for name in {source["file"] for _, source in planned_leaves(plan["state"])}:
            with Path(name).open("r+b") as file:  # torch wants memory that it could write to
                self._maps[name] = mmap.mmap(file.fileno(), 0)
        self._done = threading.Event()

    def __enter__(self) -> MappedSpools:
        threading.Thread(target=self._release_pages, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()

    def _release_pages(self) -> None:
        """Release all pages often, since no library says when it is done with a leaf. Those in use are mapped again."""
        while not self._done.wait(0.02):
            for mapping in self._maps.values():
                mapping.madvise(mmap.MADV_DONTNEED)

    def data(self, source: SpooledLeaf) -> memoryview:
        return memoryview(self._maps[source["file"]])[source["offset"] : source["offset"] + source["length"]]

    def value(self, source: SpooledLeaf) -> Any:
        """Return a leaf as it was read, with any array as NumPy's."""
        if source["form"] == "pickle":
            return pickle.loads(self.data(source))
        import numpy as np

        array = np.frombuffer(self.data(source), source["dtype"]).reshape(source["shape"])
        return array.item() if source["form"] == "number" else array[()] if source["form"] == "numpy scalar" else array

    def tree(self, make: Callable[[SpooledLeaf], Any], as_one_entry: Callable[[Any], Any] = lambda node: node) -> Any:
        """Build the planned state. `make` gives each leaf."""

        def build(node: PlannedNode) -> Any:
            if "form" in node:
                return make(cast(SpooledLeaf, node))
            made = _container(node, {_KEY_PARSERS[kind](text): build(child) for kind, text, child in node["children"]})
            return as_one_entry(made) if node["is_one_entry"] else made

        return build(self.plan["state"])


def planned_leaves(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], SpooledLeaf]]:
    if "form" in node:
        yield keys, node
    for _, text, child in node.get("children", ()):
        yield from planned_leaves(child, (*keys, text))


def _container(plan: PlannedContainer, children: dict[Any, Any]) -> Any:
    shell = _unpickle(plan["shell"]) if plan["shell"] else {"dict": dict, "list": list, "tuple": tuple}[plan["base"]]
    contents = children if plan["base"] == "dict" else list(children.values())
    if isinstance(shell, type):
        return shell(**children) if hasattr(shell, "_fields") else shell(contents)
    if isinstance(shell, list):
        shell += contents
        return shell
    for key, child in children.items():  # a Counter's `update` would add to the counts
        shell[key] = child
    if plan["modules"]:
        old = shell._metadata
        shell._metadata = type(old)((name, old[old_name]) for name, old_name in plan["modules"].items())
    return shell


def _unpickle(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text))


_KEY_PARSERS: dict[str, Callable[[str], Any]] = {"str": str, "int": int, "float": float, "pickle": _unpickle}
