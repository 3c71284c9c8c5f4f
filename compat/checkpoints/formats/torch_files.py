"""Recognise, verify and read a torch.save file or a plain pickle, and write the former.

Verifying needs no torch, and runs no code: each class that a pickle names becomes an inert stand-in.
"""

import io
import pickle
import re
import zipfile
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from compat.checkpoints.contents import Leaf
from compat.checkpoints.files import DamageError
from compat.checkpoints.item import NO_CHECKSUM, CheckpointFormat, FileType, Item, Reader
from compat.checkpoints.writing import Writer
from compat.worker.checkpoints.leaves import leaves_of, path_text
from compat.worker.checkpoints.pickles import NESTED_LOAD, refusal_of
from compat.worker.checkpoints.spool import SpooledLeaf
from compat.worker.records import ArrayRecord

# This is torch's magic number, as protocols 2 to 5 and as protocols 0 and 1 write it.
LEGACY_MAGICS = (b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", b"L119547037146038801333356L")
ZIP_MAGIC = b"PK\x03\x04"
ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
PARSE_ERRORS = (
    *(pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError, OverflowError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, MemoryError),
)
ARRAY_MAKERS = ("_rebuild", "_reconstruct", "_frombuffer")
CRC_PROOF = "every record matches its CRC"
TORCH_DTYPE = re.compile(
    r"bool|u?int(8|16|32|64)|b?float(16|32|64)|float8_e(4m3fn|5m2|8m0fnu)(uz|fnuz)?|complex(64|128)"
)
# With no version, torch resets an observer's eps, and looks for a quantized layer's weights under their old names.
NEEDS_A_VERSION = re.compile(r"(.*\.)?(min_val|_packed_params\._packed_params|_all_weight_values\.\d+\.param)")

TORCH = CheckpointFormat(
    "torch.save",
    Reader("torch_file", "torch", "torch", ("read_weights_only", "read_through_allow_list"), "read_trusted"),
    is_pickle=True,
    can_be_sharded=True,
)
PICKLE = CheckpointFormat(
    "pickle", Reader("pickles", "numpy", None, ("read_pickle",), "read_pickle_trusted"), is_pickle=True
)


def examine_torch_file(path: Path, deep: bool) -> Item:
    scan = PickleScan(deep)
    try:
        with path.open("rb") as file:
            state = scan.torch_save(file)
        ties = _ties(state)
    except PARSE_ERRORS as error:
        doubt = "" if "CRC" in str(error) else ", or not from torch.save"
        raise DamageError(f"{path} is {'truncated or ' * bool(doubt)}damaged{doubt} ({error})") from error
    records, top = scan.records, state if isinstance(state, dict) else {}
    writers = "torch before 1.6, or a later one told to use the old format"
    if records:
        writers = "torch 2.6.0 or earlier" if "byteorder" in records else "a torch earlier than 2.3.1"
        writers = "a torch later than 2.6.0" if ".format_version" in records else writers
    what = f"a torch.save file ({'zip' if records else 'legacy'} format)"
    if version := top.get("pytorch-lightning_version"):
        writers = f"Lightning {version}, with {writers}"
        what += f" from step {top.get('global_step')} of a Lightning trainer"
        what += "" if "optimizer_states" in top else ", without its optimiser"
    proof = "it was saved without CRCs, so a changed bit would not show" if scan.without_crc else CRC_PROOF
    return Item(
        TORCH,
        path,
        what,
        frozenset([path]),
        proof if records else NO_CHECKSUM,
        writers,
        has_arrays=_makes_arrays(scan),
        untrusted=scan.refusal,
        keys=tuple(key for key in top if isinstance(key, str)),
        ties=ties,
        settings=attributes_of(state),
        entries=_entries(top),
        is_one_shard=any(name in ("DTensor", "ShardedTensor") for _, name in scan.names),
    )


def examine_pickle(path: Path, deep: bool) -> Item:
    scan, count, rest = PickleScan(deep), 0, ""
    try:
        with path.open("rb") as file:
            while not count or file.peek(1):
                scan.unpickle(file)
                count += 1
    except PARSE_ERRORS as error:
        if not scan.refusal or isinstance(error, EOFError) or "truncated" in str(error):
            raise DamageError(f"{path} is truncated or damaged: it is not a whole pickle ({error})") from error
        # Its own classes may read the rest of the file in their own way, as joblib's do.
        rest = ", and maybe more in the part that only its own classes can read"
    uses_jax = any(map(scan.uses, ("jax.", "flax.", "optax.", "ml_dtypes.")))
    return Item(
        PICKLE,
        path,
        f"{count} pickles, one after the other" if count > 1 else "a plain pickle",
        frozenset([path]),
        NO_CHECKSUM,
        "NumPy 2 or later" if scan.uses("numpy._core") else "NumPy 1" if scan.uses("numpy.core") else "",
        needs="torch" if scan.uses("torch.") else "jax" if uses_jax else None,
        has_arrays=_makes_arrays(scan) or scan.uses("joblib."),
        untrusted=scan.refusal + rest,
    )


def is_legacy(head: bytes) -> bool:
    return any(magic in head[:40] for magic in LEGACY_MAGICS)


TORCH_FILE = FileType(
    examine_torch_file,
    r".*\.(pth?|pth\.tar|ckpt)"
    r"|((pytorch|adapter|diffusion_pytorch)_model|optimizer|scheduler|sampler|training_args)[-\w.]*\.bin",
    begins=is_legacy,
    has_records=lambda names: any(name.lower().endswith("/data.pkl") for name in names),
)
PICKLE_FILE = FileType(examine_pickle, r".*\.(pkl|pickle)", re.compile(rb"\x80[\x02-\x05]").match, has_magic=False)


class TensorWriter(Writer):
    """torch.save and DCP share these rules, since both hold tensors and pickle all else."""

    def holds_array(self, leaf: Leaf, record: ArrayRecord) -> bool:
        return bool(TORCH_DTYPE.fullmatch(record["dtype"])) or leaf.is_from_torch

    def remarks(self, leaves: Sequence[Leaf]) -> Iterator[str]:
        if any(leaf.record["type"].startswith("numpy") and not leaf.is_from_torch for leaf in leaves):
            yield "The arrays and NumPy's scalars became torch tensors"

    def plan_leaf(self, leaf: Leaf, source: SpooledLeaf) -> SpooledLeaf:
        planned = super().plan_leaf(leaf, source)
        becomes_tensor = planned["form"].startswith("numpy") and not leaf.is_from_torch
        return {**planned, "form": "tensor"} if becomes_tensor else planned


class TorchWriter(TensorWriter):
    format, function, keeps_state_whole = TORCH, "write_torch_file", True

    def is_one_file(self, target: Path) -> bool:
        return target.suffix[1:].isalpha()

    def misfit_object(self, leaf: Leaf) -> str:
        return ""

    def note_lost_versions(self, leaf: Leaf, now: Mapping[str, list[str]]) -> None:
        super().note_lost_versions(leaf, now)
        if leaf.item.format.has_entries and any(map(NEEDS_A_VERSION.fullmatch, leaf.texts)):
            what = "a module for quantization loads wrongly without its _metadata, which DCP does not store"
            self.note("versions", leaf.path, what)


class Inert:
    """An inert object stands for any class or object in a pickle, and keeps what it is given."""

    name = ""
    arguments: tuple[Any, ...]
    added: list[tuple[Any, ...]]  # the pickle put these items into it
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


def attributes_of(node: Any) -> dict[str, Any]:
    return node.state if isinstance(node, Inert) and isinstance(node.state, dict) else {}


@dataclass
class PickleScan:
    """A scan reads any number of pickles, and notes every class and function that they name."""

    deep: bool = True  # all data is then read for its CRC
    names: dict[tuple[str, str], type] = field(default_factory=dict)
    records: list[str] = field(default_factory=list)  # the last zip file had these
    without_crc: int = 0

    @property
    def refusal(self) -> str:
        return refusal_of(self.names)

    def uses(self, prefix: str) -> bool:
        return any(f"{module}.{name}".startswith(prefix) for module, name in self.names)

    def unpickle(self, file: IO[bytes]) -> Any:
        return _InertUnpickler(file, self).load()

    def torch_save(self, file: IO[bytes]) -> Any:
        head = file.read(48)
        file.seek(0)
        if head.startswith(ZIP_MAGIC):
            with zipfile.ZipFile(file) as archive:
                return self._zipped(archive)
        if not is_legacy(head):
            raise ValueError("it is in neither of torch.save's formats")
        readers = [_InertUnpickler(file, self) for _ in ("magic", "protocol", "system", "state", "storage keys")]
        *_, state, keys = (reader.load() for reader in readers)
        needed = file.tell() + sum(8 + readers[3].storages[key] for key in keys)
        if (size := file.seek(0, io.SEEK_END)) < needed:
            raise ValueError(f"it has {size:,} bytes, and its tensors need {needed:,}")
        return state

    def check_crcs(self, archive: zipfile.ZipFile) -> None:
        for info in archive.infolist():
            lacks_crc = not info.CRC and info.file_size > 0  # torch was told not to compute them
            self.without_crc += lacks_crc
            if lacks_crc or not self.deep:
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
            reader = _InertUnpickler(pickled, self)
            state = reader.load()
        if absent := {f"data/{key}".lower() for key in reader.storages} - set(self.records):
            raise ValueError(f"its record {min(absent)} is missing")
        return state


class _InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], scan: PickleScan) -> None:
        super().__init__(file, encoding="latin1")
        self._scan = scan
        self.storages: dict[str, int] = {}  # each key has the fewest bytes that its storage can have

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        names = self._scan.names
        if (module, name) not in names:
            names[module, name] = type("Inert", (Inert,), {"name": name})
        if (module, name) == NESTED_LOAD:
            return lambda data: self._scan.torch_save(io.BytesIO(data))
        return names[module, name]

    def persistent_load(self, identity: Any) -> Inert:
        if isinstance(identity, tuple) and identity[0] == "storage":
            _, kind, key, _, elements, *_ = identity
            self.storages[key] = elements * ELEMENT_BYTES.get(kind.name.removesuffix("Storage"), 1)
            return Inert(key)
        return Inert()


def _entries(top: dict[Any, Any]) -> dict[str, Any]:
    found = {key: top[key] for key in ("dp_world_size", "mp_world_size") if key in top}
    found |= {key: top[key] is not None for key in ("optimizer", "param_shapes") if key in top}
    if isinstance(groups := top.get("param_shapes"), list):
        found["parameters"] = [name for group in groups if isinstance(group, dict) for name in group]
    arguments = top["args"] if isinstance(top.get("args"), dict) else attributes_of(top.get("args"))
    return found | {"args": {name: value for name, value in arguments.items() if isinstance(value, int)}}


def _makes_arrays(scan: PickleScan) -> bool:
    return any(name.startswith(ARRAY_MAKERS) and name != "_reconstructor" for _, name in scan.names)


def _ties(state: Any) -> tuple[tuple[str, ...], ...]:
    """Return the groups of paths whose tensors have the same storage, offset, shape and strides."""
    places = defaultdict(list)
    for keys, leaf in leaves_of(state):
        tensor = leaf.arguments[0] if isinstance(leaf, Inert) and leaf.name.startswith("_rebuild_parameter") else leaf
        if isinstance(tensor, Inert) and tensor.name.startswith("_rebuild_tensor") and all(tensor.arguments[2]):
            storage, *layout = tensor.arguments[:4]
            places[repr((storage.arguments, layout))].append(path_text(keys))
    return tuple(tuple(paths) for paths in places.values() if len(paths) > 1)
