"""A folder of torch's distributed checkpoint (DCP), read without torch."""

import io
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

from compat.checkpoints.identified import DamageError, Identified, StoredArray, require_size
from compat.checkpoints.pickled import BROKEN, Vetting, attributes
from compat.model.wording import count_of

# With `use_collectives=False`, each rank writes metadata of its own.
METADATA = re.compile(r"(?:__(\d+))?\.metadata")
DATA = re.compile(r"__(\d+)_\d+\.distcp")
ENCODED = "its data is compressed or encoded, so its pickles cannot be read first"
Chunks = set[tuple[tuple[int, ...], tuple[int, ...]]]  # where each starts, and its shape


def is_dcp_file(path: Path) -> bool:
    return path.suffix == ".distcp" or (bool(METADATA.fullmatch(path.name)) and not path.is_dir())


def lacks_metadata(folder: Path) -> bool:
    """DCP writes it last."""
    writers, described = _ranks(folder, DATA), _ranks(folder, METADATA)
    return not (folder / ".metadata").exists() and not (described and described >= writers)


def dcp_folder(path: Path, deep: bool) -> Identified:
    if lacks_metadata(path):
        raise DamageError(f"{path} is an unfinished save: DCP writes .metadata last, and it is missing")
    ranks = max(_ranks(path, DATA) | _ranks(path, METADATA), default=0) + 1
    is_global = (path / ".metadata").exists()
    names = [".metadata"] if is_global else [f"__{rank}.metadata" for rank in range(ranks)]
    vetting, files, is_encoded = Vetting(deep), {path / name for name in names}, False
    shapes: dict[str, tuple[int, ...]] = {}
    chunks: dict[str, Chunks] = defaultdict(set)
    nesting: dict[str, tuple[str | int, ...]] = {}
    for file in sorted(files):
        require_size(file, 0, "the save of that rank")
        try:
            with file.open("rb") as opened:
                metadata = vetting.unpickle(opened).state
            for name, entry in metadata["state_dict_metadata"].items():
                nesting[name] = tuple((metadata.get("planner_data") or {}).get(name, [name]))
                if "size" in attributes(entry):
                    shapes[name] = _size(entry.state["size"])
                    chunks[name] |= {
                        (_size(c.state["offsets"]), _size(c.state["sizes"])) for c in entry.state["chunks"]
                    }
            stored = [(index.state["fqn"], info.state) for index, info in metadata["storage_data"].items()]
            for name, info in stored:
                files.add(path / info["relative_path"])
                is_encoded = is_encoded or bool(info.get("transform_descriptors"))
                _vet_value(path / info["relative_path"], name, info, vetting)
        except BROKEN as error:
            raise DamageError(f"{file} is truncated or damaged ({error})") from error
    for name, shape in shapes.items():
        if sum(math.prod(size) for _, size in chunks[name]) < math.prod(shape):
            raise DamageError(f"{path} is incomplete: the stored parts of {name} do not make up {list(shape)}")
    writers = "a torch earlier than 2.4.1"
    if "storage_meta" in metadata:
        writers = (
            "a torch later than 2.8.0" if "version" in metadata else "a torch later than 2.3.1 and earlier than 2.13.0"
        )
    crcs = "it was saved without CRCs" if vetting.without_crc else "each value matches its CRC"
    return Identified(
        "dcp",
        path,
        f"a torch distributed checkpoint (DCP) of {count_of(len(nesting), 'entry', 'entries')}"
        + ("" if is_global else ", with metadata for each rank"),
        frozenset(files),
        f"every part that the metadata lists is there, and {'is encoded' if is_encoded else crcs}",
        writers,
        f"world size {ranks}",
        ranks,
        untrusted="; ".join(filter(None, [ENCODED * is_encoded, vetting.refusal])),
        keys=tuple(nesting),
        arrays={name: StoredArray(shape, _parts(shape, chunks[name])) for name, shape in shapes.items()},
        nesting=nesting,
    )


def _ranks(folder: Path, pattern: re.Pattern[str]) -> set[int]:
    return {int(match[1]) for file in folder.iterdir() if (match := pattern.fullmatch(file.name)) and match[1]}


def _size(size: Any) -> tuple[int, ...]:
    return tuple(size.arguments[0])


def _parts(shape: tuple[int, ...], chunks: Chunks) -> tuple[int, ...]:
    return tuple(len({start[d] for start, size in chunks if all(size)}) or 1 for d in range(len(shape)))


def _vet_value(path: Path, name: str, info: dict[str, Any], vetting: Vetting) -> None:
    """Each stored value is a torch.save file of its own, which DCP unpickles."""
    require_size(path, info["offset"] + info["length"], "the metadata")
    if info.get("transform_descriptors"):
        return
    try:
        with path.open("rb", buffering=0) as file:
            vetting.torch_save(io.BufferedReader(_Slice(file, info["offset"], info["length"])))
    except BROKEN as error:
        raise DamageError(f"{path} is damaged where it holds {name} ({error})") from error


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
