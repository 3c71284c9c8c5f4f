"""Recognise, verify, read and write a folder of torch's distributed checkpoint (DCP). Verifying needs no torch."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from packaging.version import Version

from compat.checkpoints.contents import Branch, Container, Key, Leaf, leaves_under
from compat.checkpoints.files import DamageError, require_size
from compat.checkpoints.formats.torch_files import PARSE_ERRORS, PickleScan, TensorWriter, attributes_of
from compat.checkpoints.item import CheckpointFormat, Item, LeafNotes, Reader, StoredArray
from compat.model.wording import count_of

# With `use_collectives=False`, each rank writes metadata of its own.
METADATA = re.compile(r"(?:__(\d+))?\.metadata")
DATA = re.compile(r"__(\d+)_\d+\.distcp")
ENCODED = "its data is compressed or encoded, so its pickles cannot be read first"
# These are the first releases of torch whose DCP takes every dict apart, and that also load one which was stored whole.
DCP_FLATTENS, DCP_LOADS_EITHER = Version("2.4"), Version("2.5")
Chunks = set[tuple[tuple[int, ...], tuple[int, ...]]]  # each has its start and its shape

DCP = CheckpointFormat(
    "DCP",
    Reader("dcp", "torch", "torch", ("read_key_by_key",), preload=("numpy", "torch.distributed.checkpoint")),
    key_kind="str",
    has_entries=True,
    uneven_shards="accepted",
    leaf_notes=lambda item: LeafNotes(item.nesting),
)


def is_dcp_file(path: Path) -> bool:
    return path.suffix == ".distcp" or (bool(METADATA.fullmatch(path.name)) and not path.is_dir())


def is_data_of(item: Item, file: Path) -> bool:
    return file.suffix == ".distcp" and item.format is DCP and item.path == file.parent


def why_dcp_is_unfinished(step: Path, earlier: Sequence[Path]) -> str:
    """Return what shows that a save into the folder of a step, or into one within that, never ended."""
    folders = [step, *filter(Path.is_dir, step.iterdir())]
    is_begun = not any(step.iterdir()) and any((each / ".metadata").exists() for each in earlier)
    if is_begun or any(any(map(is_dcp_file, each.iterdir())) and _lacks_metadata(each) for each in folders):
        return "DCP writes .metadata last, and it is missing"
    return ""


def examine_dcp(path: Path, deep: bool) -> Item:
    if _lacks_metadata(path):
        raise DamageError(f"{path} is an unfinished save: DCP writes .metadata last, and it is missing")
    ranks = max(_ranks(path, DATA) | _ranks(path, METADATA), default=0) + 1
    is_global = (path / ".metadata").exists()
    names = [".metadata"] if is_global else [f"__{rank}.metadata" for rank in range(ranks)]
    scan, files, is_encoded = PickleScan(deep), {path / name for name in names}, False
    shapes: dict[str, tuple[int, ...]] = {}
    chunks: dict[str, Chunks] = defaultdict(set)
    nesting: dict[str, tuple[str | int, ...]] = {}
    for file in sorted(files):
        require_size(file, 0, "the save of that rank")
        try:
            with file.open("rb") as opened:
                metadata = scan.unpickle(opened).state
            for name, entry in metadata["state_dict_metadata"].items():
                nesting[name] = tuple((metadata.get("planner_data") or {}).get(name, [name]))
                if "size" in attributes_of(entry):
                    shapes[name] = _size(entry.state["size"])
                    places = (chunk.state for chunk in entry.state["chunks"])
                    chunks[name] |= {(_size(place["offsets"]), _size(place["sizes"])) for place in places}
            stored = [(index.state["fqn"], info.state) for index, info in metadata["storage_data"].items()]
            for name, info in stored:
                files.add(path / info["relative_path"])
                is_encoded = is_encoded or bool(info.get("transform_descriptors"))
                _scan_value(path / info["relative_path"], name, info, scan)
        except PARSE_ERRORS as error:
            raise DamageError(f"{file} is truncated or damaged ({error})") from error
    for name, shape in shapes.items():
        if sum(math.prod(size) for _, size in chunks[name]) < math.prod(shape):
            raise DamageError(f"{path} is incomplete: the stored parts of {name} do not make up {list(shape)}")
    later = "2.8.0" if "version" in metadata else "2.3.1 and earlier than 2.13.0"
    writers = f"a torch later than {later}" if "storage_meta" in metadata else "a torch earlier than 2.4.1"
    crcs = "it was saved without CRCs" if scan.without_crc else "each value matches its CRC"
    return Item(
        DCP,
        path,
        f"a torch distributed checkpoint (DCP) of {count_of(len(nesting), 'entry', 'entries')}"
        + ("" if is_global else ", with metadata for each rank"),
        frozenset(files),
        f"every part that the metadata lists is there, and {'is encoded' if is_encoded else crcs}",
        writers,
        f"world size {ranks}",
        ranks,
        untrusted="; ".join(filter(None, [ENCODED * is_encoded, scan.refusal])),
        keys=tuple(nesting),
        arrays={name: StoredArray(shape, _parts(shape, chunks[name])) for name, shape in shapes.items()},
        nesting=nesting,
    )


class DcpWriter(TensorWriter):
    format, function, item_is_folder = DCP, "write_dcp", True
    keeps_requires_grad = True  # it loads into the tensors that the code has made
    proof_recipe = "read_into_template"

    def misfit_object(self, leaf: Leaf) -> str:
        record = leaf.record
        if record["kind"] != "container" or record["items"] or record["type"] == "list" or record.get("ordered"):
            return ""
        is_in_entry = any(key.container.is_one_entry or "tuple" in key.container.base for key in leaf.keys)
        return "" if is_in_entry or leaf.stored is None else "an empty dict, which DCP leaves out"

    def remarks(self, leaves: Sequence[Leaf]) -> Iterator[str]:
        yield from super().remarks(leaves)
        if any(leaf.item.format is not DCP and "param_groups" in leaf.texts for leaf in leaves):
            yield (
                "dcp.load fills only what is there, so give the optimiser its state before the load: a new one has none"
            )

    def fit(self, leaves: Sequence[Leaf], prefix: tuple[Key, ...]) -> Branch | Leaf:
        tree = super().fit(leaves, prefix)
        for leaf in leaves:
            if leaf.item.nesting and leaf.stored and leaf.stored[0] not in leaf.item.nesting:
                self.note("keys", leaf.path, "each rank saved values of its own, which would be put under keys rank_N")
                break
        return tree

    def pickles(self, container: Container) -> bool:
        """Return true for a tuple, and for a dict that torch 2.3 stored whole because it held no tensors."""
        return "tuple" in container.base or (container.is_one_entry and self.versions["torch"] >= DCP_LOADS_EITHER)

    def comes_back(self, branch: Branch) -> bool:
        """Under an integer key, `dcp.load` fills only tensors. A schedule has its milestones from the code anyway."""
        leaves = list(leaves_under(branch))
        are_tensors = all(leaf.is_array for leaf in leaves)
        return leaves[0].item.format is DCP or are_tensors or branch.container.type == "Counter"

    def flatten(self, branch: Branch, keys: Sequence[Key], is_known: bool) -> None:
        """DCP makes text of the keys itself, but torch 2.3 stores a dict without tensors whole, with its own keys."""
        container = branch.container
        branch.container = replace(container, is_one_entry=False) if is_known else container.plain
        if self.versions["torch"] < DCP_FLATTENS and not any(leaf.is_array for leaf in leaves_under(branch)):
            self.refuse_to_guess(branch, keys)


def _lacks_metadata(folder: Path) -> bool:
    writers, described = _ranks(folder, DATA), _ranks(folder, METADATA)
    return not (folder / ".metadata").exists() and not (described and described >= writers)


def _ranks(folder: Path, pattern: re.Pattern[str]) -> set[int]:
    return {int(match[1]) for file in folder.iterdir() if (match := pattern.fullmatch(file.name)) and match[1]}


def _size(size: Any) -> tuple[int, ...]:
    return tuple(size.arguments[0])


def _parts(shape: tuple[int, ...], chunks: Chunks) -> tuple[int, ...]:
    return tuple(len({start[d] for start, size in chunks if all(size)}) or 1 for d in range(len(shape)))


def _scan_value(path: Path, name: str, info: dict[str, Any], scan: PickleScan) -> None:
    """Verify one stored value, which is a torch.save file of its own that DCP unpickles."""
    require_size(path, info["offset"] + info["length"], "the metadata")
    if info.get("transform_descriptors"):
        return
    try:
        with path.open("rb", buffering=0) as file:
            scan.torch_save(io.BufferedReader(_Slice(file, info["offset"], info["length"])))
    except PARSE_ERRORS as error:
        raise DamageError(f"{path} is damaged where it holds {name} ({error})") from error


class _Slice(io.RawIOBase):
    """A slice presents a stretch of a file as a file."""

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
