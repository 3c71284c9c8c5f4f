"""The only names that a stranger's pickle may use. None of them runs code that the pickle chooses."""

from __future__ import annotations

import pickle
import re
import types
from typing import Any

ALLOWED = re.compile(
    r"""
    collections\ (OrderedDict|Counter)
    | (builtins|__builtin__)\ (set|frozenset|complex|slice|range|bytearray)
    | _codecs\ encode
    | datetime\ (date|datetime|timedelta|timezone)
    | pathlib(\._local)?\ (Pure)?(Posix|Windows)Path
    | numpy\ (dtype|ndarray) | numpy\._?core\.multiarray\ (scalar|_reconstruct)
    | torch\ (Size|Tensor|device|(Untyped|[A-Z][A-Za-z]+(16)?)Storage|b?float\d+(_e\w+)?|u?int\d+|bool|complex\d+)
    | torch\.storage\ UntypedStorage | torch\.serialization\ _get_layout | torch\.nn\.parameter\ Parameter
    | torch\._utils\ _rebuild_(tensor(_v[23])?|parameter)
    | torch\.distributed\.checkpoint\.metadata\ (
        Metadata|MetadataIndex|StorageMeta|TensorProperties|(Tensor|Chunk|Bytes)StorageMetadata|_MEM_FORMAT_ENCODING)
    | torch\.distributed\.checkpoint\.filesystem\ _StorageInfo
    """,
    re.X,
)


class NotAllowedError(pickle.UnpicklingError):
    pass


def check_name(module: str, name: str) -> None:
    if not ALLOWED.fullmatch(f"{module} {name}"):
        raise NotAllowedError(f"its pickle uses {module}.{name}, which is not on the allow-list")


def guarded_pickle() -> Any:
    """A stand-in for the pickle module that keeps to the list."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            check_name(module, name)
            return super().find_class(module, name)

    def load(file: Any, **options: Any) -> Any:
        return Unpickler(file, **options).load()

    return types.SimpleNamespace(__name__="guarded_pickle", Unpickler=Unpickler, load=load)
