"""Read torch's files without torch. Every class in a pickle becomes an inert stand-in, so nothing in it can run."""

import io
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from compat.model.errors import UsageError
from compat.subjects.checkpoints.identified import Identified, StoredArray
from compat.worker.readers.pickles import NotAllowedError, check_name

LEGACY_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
LEGACY_PICKLES = 5  # the magic number, the protocol, the system, the state, and the keys of its storages
DAMAGE = (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError, zipfile.BadZipFile)


class _Inert:
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any) -> None:
        pass

    __setitem__ = append = extend = add = __call__ = _ignore


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], refusals: list[str]) -> None:
        super().__init__(file, encoding="latin1")
        self._refusals = refusals

    def find_class(self, module: str, name: str) -> Any:
        try:
            check_name(module, name)
        except NotAllowedError as error:
            self._refusals.append(str(error))
        return type("Inert", (_Inert,), {})

    def persistent_load(self, _: Any) -> _Inert:
        return _Inert()


class _Slice(io.RawIOBase):
    """A stretch of a file as a file."""

    def __init__(self, file: IO[bytes], start: int, length: int) -> None:
        self._file, self._start, self._length, self._position = file, start, length, 0

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(len(buffer), self._length - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._length)[whence] + offset)
        return self._position

    def readable(self) -> bool:
        return True

    seekable = readable


def single_file(path: Path) -> Identified:
    refusals: list[str] = []
    try:
        with path.open("rb") as file:
            records = _vet(file, refusals)
    except DAMAGE as error:
        raise UsageError(f"{path} is truncated or damaged, or not from torch.save ({error})") from error
    writers = "torch before 1.6, or a later one told to use the old format"
    if records:
        writers = "torch 2.6.0 or earlier" if "byteorder" in records else "a torch earlier than 2.3.1"
        writers = "a torch later than 2.6.0" if ".format_version" in records else writers
    what = f"a torch.save file ({'zip' if records else 'legacy'} format)"
    return Identified("torch-file", path, what, writers, untrusted=next(iter(refusals), ""))


def dcp_folder(path: Path) -> Identified:
    if not (path / ".metadata").exists():
        raise UsageError(f"{path} is an unfinished save: DCP writes .metadata last, and it is missing")
    refusals: list[str] = []
    try:
        with (path / ".metadata").open("rb") as file:
            metadata = _Reader(file, refusals).load().state
        entries = metadata["state_dict_metadata"]
        stored = [info.state for info in metadata["storage_data"].values()]
        arrays = dict(_arrays(entries))
        _vet_data(path, stored, refusals)
    except DAMAGE as error:
        raise UsageError(f"{path}: .metadata or a data file is truncated or damaged ({error})") from error
    numbers = [int(match[1]) for file in path.iterdir() if (match := re.fullmatch(r"__(\d+)_\d+\.distcp", file.name))]
    ranks = max(numbers, default=0) + 1
    writers = "a torch earlier than 2.4.1"
    if "storage_meta" in metadata:
        writers = (
            "a torch later than 2.8.0" if "version" in metadata else "a torch later than 2.3.1 and earlier than 2.13.0"
        )
    what = f"a torch distributed checkpoint (DCP) of {len(entries)} entries"
    return Identified(
        "dcp", path, what, writers, f"world size {ranks}", ranks, tuple(entries), arrays, next(iter(refusals), "")
    )


def _arrays(entries: dict[str, Any]) -> Iterator[tuple[str, StoredArray]]:
    for name, entry in entries.items():
        if "size" in (entry.state or {}):
            shape = tuple(entry.state["size"].arguments[0])
            chunks = [chunk.state for chunk in entry.state["chunks"]]
            starts = [c["offsets"].arguments[0] for c in chunks if all(c["sizes"].arguments[0])]
            yield name, StoredArray(shape, tuple(len({start[d] for start in starts}) or 1 for d in range(len(shape))))


def _vet_data(folder: Path, stored: list[dict[str, Any]], refusals: list[str]) -> None:
    """DCP unpickles every stored value too, not only its metadata."""
    for info in stored:
        path, end = folder / info["relative_path"], info["offset"] + info["length"]
        if not path.is_file():
            raise UsageError(f"{folder} is incomplete: {path.name} is missing")
        if path.stat().st_size < end:
            raise UsageError(f"{path} is truncated: it has {path.stat().st_size:,} bytes, and needs at least {end:,}")
        if info.get("transform_descriptors"):
            refusals.append("its data is compressed or encoded, so its pickles cannot be read first")
            continue
        with path.open("rb") as file:
            _vet(io.BufferedReader(_Slice(file, info["offset"], info["length"])), refusals)


def _vet(file: IO[bytes], refusals: list[str]) -> list[str]:
    """Read every pickle of one torch.save. Returns the names of its zip records, if it has any."""
    head = file.read(32)
    file.seek(0)
    if not head.startswith(b"PK\x03\x04"):
        if LEGACY_MAGIC not in head[:24]:
            raise ValueError("it is in neither of torch.save's formats")
        for _ in range(LEGACY_PICKLES):
            _Reader(file, refusals).load()
        return []
    with zipfile.ZipFile(file) as archive:
        records = [name.partition("/")[2].lower() for name in archive.namelist()]
        if "constants.pkl" in records:
            refusals.append("it is a TorchScript archive, which holds code")
        # torch finds a record whatever its case, and might take another than we do.
        if records.count("data.pkl") != 1 or min(info.header_offset for info in archive.infolist()):
            raise ValueError("it does not hold exactly one data.pkl")
        with archive.open(archive.infolist()[records.index("data.pkl")]) as pickled:
            _Reader(pickled, refusals).load()
    return records
