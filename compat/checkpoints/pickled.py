"""Read pickles and torch.save's containers without torch. Each class becomes an inert stand-in, so nothing can run."""

import io
import pickle
import zipfile
import zlib
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import IO, Any

from compat.worker.readers.pickles import NESTED_LOAD, refusal_of_all

# torch's magic number, as protocols 2 to 5 and as protocols 0 and 1 write it.
LEGACY_MAGICS = (b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", b"L119547037146038801333356L")
ZIP_MAGIC = b"PK\x03\x04"
ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
BROKEN = (
    *(pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError, OverflowError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, MemoryError),
)


class Inert:
    name = ""
    arguments: tuple[Any, ...]
    added: list[tuple[Any, ...]]  # the items that the pickle put into it
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments, made.added = arguments, []
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(self, *arguments)

    def _keep(self, *what: Any) -> None:
        self.added.append(what)

    __setitem__ = append = extend = add = _keep


@dataclass
class Vetting:
    """Reads any number of pickles, and notes every class and function that they name."""

    deep: bool = True  # whether all data is read for its CRC
    names: dict[tuple[str, str], type] = field(default_factory=dict)
    records: list[str] = field(default_factory=list)  # of the last zip file
    without_crc: int = 0

    @property
    def refusal(self) -> str:
        return refusal_of_all(self.names)

    def uses(self, prefix: str) -> bool:
        return any(f"{module}.{name}".startswith(prefix) for module, name in self.names)

    def unpickle(self, file: IO[bytes]) -> Any:
        return _Reader(file, self).load()

    def torch_save(self, file: IO[bytes]) -> Any:
        head = file.read(48)
        file.seek(0)
        if head.startswith(ZIP_MAGIC):
            with zipfile.ZipFile(file) as archive:
                return self._zipped(archive)
        if not is_legacy(head):
            raise ValueError("it is in neither of torch.save's formats")
        readers = [_Reader(file, self) for _ in ("magic", "protocol", "system", "state", "keys of the storages")]
        *_, state, keys = (reader.load() for reader in readers)
        needed = file.tell() + sum(8 + readers[3].storages[key] for key in keys)
        if (size := file.seek(0, io.SEEK_END)) < needed:
            raise ValueError(f"it has {size:,} bytes, and its tensors need {needed:,}")
        return state

    def check_crcs(self, archive: zipfile.ZipFile) -> None:
        for info in archive.infolist():
            if not info.CRC and info.file_size:  # torch was told not to compute them
                self.without_crc += 1
                info.CRC = None  # type: ignore[assignment]
            elif not self.deep:
                info.CRC = None  # type: ignore[assignment]
            else:
                with archive.open(info) as record:
                    while record.read(1 << 22):
                        pass

    def _zipped(self, archive: zipfile.ZipFile) -> Any:
        self.records = [name.partition("/")[2].lower() for name in archive.namelist()]
        if "constants.pkl" in self.records:
            self.names["torch.jit", "ScriptModule"] = Inert
        # torch finds a record whatever its case, and might take another than we do.
        if self.records.count("data.pkl") != 1 or min(info.header_offset for info in archive.infolist()):
            raise ValueError("it does not hold exactly one data.pkl")
        self.check_crcs(archive)
        with archive.open(archive.infolist()[self.records.index("data.pkl")]) as pickled:
            reader = _Reader(pickled, self)
            state = reader.load()
        if absent := {f"data/{key}".lower() for key in reader.storages} - set(self.records):
            raise ValueError(f"its record {min(absent)} is missing")
        return state


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], vetting: Vetting) -> None:
        super().__init__(file, encoding="latin1")
        self._vetting = vetting
        self.storages: dict[str, int] = {}  # by key, the fewest bytes that each can have

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        names = self._vetting.names
        if (module, name) not in names:
            names[module, name] = type("Inert", (Inert,), {"name": name})
        if (module, name) == NESTED_LOAD:
            return lambda data: self._vetting.torch_save(io.BytesIO(data))
        return names[module, name]

    def persistent_load(self, identity: Any) -> Inert:
        if isinstance(identity, tuple) and identity[0] == "storage":
            _, kind, key, _, elements, *_ = identity
            self.storages[key] = elements * ELEMENT_BYTES.get(kind.name.removesuffix("Storage"), 1)
            return Inert(key)
        return Inert()


def is_legacy(head: bytes) -> bool:
    return any(magic in head[:40] for magic in LEGACY_MAGICS)


def attributes(node: Any) -> dict[str, Any]:
    return node.state if isinstance(node, Inert) and isinstance(node.state, dict) else {}
