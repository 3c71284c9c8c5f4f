"""Read a pickle, and hold one that is not trusted to a list of names of which none runs code that it chooses."""

from __future__ import annotations

import io
import pickle
import re
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .leaves import InList, leaves_of

# These are all that torch.load(weights_only=True) admits, DCP's own records, and the arrays of NumPy and JAX.
ALLOWED = re.compile(
    r"""
    collections\ (OrderedDict|Counter)
    | (builtins|__builtin__)\ (set|frozenset|complex|slice|range|bytearray|bytes)
    | _codecs\ encode
    | datetime\ (date|datetime|timedelta|timezone)
    | pathlib(\._local)?\ (Pure)?(Posix|Windows)Path
    | numpy\ (dtype|ndarray) | numpy\._?core\.multiarray\ (scalar|_reconstruct) | numpy\._?core\.numeric\ _frombuffer
    | ml_dtypes\ (b?float\d+(_e\w+)?|u?int\d) | jax\._src\.array\ _reconstruct_array
    | flax\.core\.frozen_dict\ FrozenDict | optax\.(_src|transforms|schedules)\.\w+\ [A-Z]\w*State
    | torch\ (Size|Tensor|device|bool|(b?float|b?complex|q?u?int|bits)\d\w*|per_(tensor|channel)_\w+)
    | torch(\.cuda)?(\.sparse)?\ (
        Untyped|BFloat16|Bool|Byte|Char|(Complex)?(Double|Float)|Half|Int|Long|Short|QU?Int[\dx]+)(Storage|Tensor)
    | torch\.storage\ ((Typed|Untyped)Storage|_load_from_bytes)
    | torch\.serialization\ _get_layout | torch\.nn\.parameter\ Parameter | torch\._tensor\ _rebuild_from_type_v2
    | torch\._utils\ _rebuild_(
        tensor(_v[23])?|parameter(_with_state)?|(sparse_|nested_|q)tensor|meta_tensor_no_storage|wrapper_subclass
        |device_tensor_from_(numpy|cpu_tensor))
    | torch\.nested\._internal\.nested_tensor\ (NestedTensor|_rebuild_njt) | torch\._dynamo\.decorators\ _DimRange
    | torch\.distributed\.(device_mesh\ DeviceMesh|_mesh_layout\ _(Flat|Mesh)Layout)
    | torch\.distributed\._?tensor(\.(_?api|_dtensor_spec|placement_types))?\ (
        DTensor(Spec)?|ShardOrderEntry|TensorMeta|Partial|Replicate|(_Strided)?Shard)
    | torch\.distributed\.checkpoint\.metadata\ (
        Metadata|MetadataIndex|StorageMeta|TensorProperties|(Tensor|Chunk|Bytes)StorageMetadata|_MEM_FORMAT_ENCODING)
    | torch\.distributed\.checkpoint\.filesystem\ _StorageInfo
    """,
    re.X,
)
# A tensor in a plain pickle is a torch.save file within it, which this loads. That must keep to the list too.
NESTED_LOAD = ("torch.storage", "_load_from_bytes")


def refusal_of(names: Iterable[tuple[str, str]]) -> str:
    """Return a clause that gives every name that is not on the list, or nothing."""
    refused = [f"{module}.{name}" for module, name in names if not ALLOWED.fullmatch(f"{module} {name}")]
    verb = "are" if refused[1:] else "is"
    return f"its pickle uses {', '.join(refused)}, which {verb} not on the allow-list" if refused else ""


class PlainData(dict):  # type: ignore[type-arg]
    """This takes the place of an object whose class is not on the list, and keeps all that it was made from."""

    def __new__(cls, *arguments: Any, **options: Any) -> PlainData:
        made = super().__new__(cls)
        made.update({"(arguments)": arguments} if arguments else {}, **options)
        return made

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> PlainData:
        return PlainData(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {"(state)": state})

    def extend(self, items: Iterable[Any]) -> None:
        self.setdefault("(items)", []).extend(items)

    def __hash__(self) -> int:  # type: ignore[override]
        return 0


def guarded_pickle(as_plain_data: bool = False) -> Any:
    """Return a stand-in for the pickle module that keeps to the list. Other names are refused, or become dicts."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if refusal := refusal_of([(module, name)]):
                if as_plain_data:
                    return PlainData
                raise pickle.UnpicklingError(refusal)
            found = super().find_class(module, name)
            return nested_load if (module, name) == NESTED_LOAD else found

    def nested_load(data: bytes) -> Any:
        options = {"map_location": "cpu", "weights_only": False, "pickle_module": guarded_pickle()}
        return sys.modules["torch"].load(io.BytesIO(data), **options)

    def load(file: Any, **options: Any) -> Any:
        return Unpickler(file, **options).load()

    return types.SimpleNamespace(__name__="guarded_pickle", Unpickler=Unpickler, load=load)


def read_pickle(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        yield from load_each(file, lambda: guarded_pickle().load(file))


def read_as_plain_data(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        yield from load_each(file, lambda: guarded_pickle(as_plain_data=True).load(file))


def read_pickle_trusted(path: Path) -> Iterator[tuple[Any, Any]]:
    with path.open("rb") as file:
        yield from load_each(file, lambda: pickle.load(file))


def load_each(file: Any, load: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the leaves of each object in a file. Several objects count as a list."""
    position = 0
    while not position or file.peek(1):
        loaded = load()
        yield from leaves_of(loaded, (InList(position),) if position or file.peek(1) else ())
        position += 1
