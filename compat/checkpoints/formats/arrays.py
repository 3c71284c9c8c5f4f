"""Recognise, verify and read the array files of NumPy, HDF5 and Keras. Equinox's are NumPy's, end to end."""

import json
import math
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy

from compat.checkpoints.files import DamageError, first_bytes, require_size
from compat.checkpoints.formats.torch_files import CRC_PROOF, PARSE_ERRORS, PickleScan
from compat.checkpoints.item import AS_NAME, NO_CHECKSUM, CheckpointFormat, FileType, Item, Reader
from compat.model.wording import count_of

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
KERAS_WEIGHTS = "model.weights.h5"
HOLDS_OBJECTS = "it holds an array of objects, which is a pickle"

NUMPY = CheckpointFormat(
    "NumPy", Reader("arrays", "numpy", None, ("read_numpy",), "read_numpy_trusted"), key_kind="str", has_flat_names=True
)
HDF5 = CheckpointFormat(
    "HDF5",
    Reader("arrays", "h5py", None, ("read_hdf5",)),
    key_kind=AS_NAME,
    has_flat_names=True,
    metadata=lambda item: _keras_records(item.path) if zipfile.is_zipfile(item.path) else {},
)
# This asks a stack's own Keras whether it takes the file.
KERAS_READER = Reader("arrays", "h5py", None, ("ask_keras",), "ask_keras_trusted")


def examine_npy(path: Path, _: bool = True) -> Item:
    count, scan = 0, PickleScan()
    with path.open("rb") as file:
        while not count or file.peek(1):
            try:
                size = _array_bytes(file, scan)
            except PARSE_ERRORS as error:
                raise DamageError(f"{path} is truncated or damaged: array {count} has no whole header") from error
            require_size(path, file.seek(size, 1), f"array {count}")
            count += 1
    proof = NO_CHECKSUM + (", nor would arrays that are missing from its end" if path.suffix != ".npy" else "")
    what = f"{count_of(count, 'NumPy array')}{', one after the other' * (count > 1)}"
    return Item(NUMPY, path, what, frozenset([path]), proof, untrusted=_why_untrusted(scan))


def examine_npz(path: Path, deep: bool) -> Item:
    scan = PickleScan(deep)
    try:
        with zipfile.ZipFile(path) as archive:
            scan.check_crcs(archive)
            sizes = [_array_bytes(archive.open(name), scan) for name in archive.namelist()]
    except PARSE_ERRORS as error:
        raise DamageError(f"{path} is truncated or damaged ({error})") from error
    what = f"an npz file of {count_of(len(sizes), 'array')}"
    return Item(NUMPY, path, what, frozenset([path]), CRC_PROOF, untrusted=_why_untrusted(scan))


def examine_keras(path: Path, deep: bool) -> Item:
    try:
        with zipfile.ZipFile(path) as archive:
            PickleScan(deep).check_crcs(archive)
            archive.getinfo(KERAS_WEIGHTS)
            metadata, config = (json.loads(archive.read(name)) for name in ("metadata.json", "config.json"))
            what = f"a Keras model, {'with' if config.get('compile_config') else 'without'} its optimiser"
            return Item(HDF5, path, what, frozenset([path]), CRC_PROOF, f"Keras {metadata['keras_version']}")
    except PARSE_ERRORS as error:
        raise DamageError(f"{path} is truncated or damaged, or not from Keras ({error})") from error


def examine_hdf5(path: Path, _: bool = True) -> Item:
    head = first_bytes(path, 64)
    if not head.startswith(HDF5_MAGIC) or len(head) < 64:
        raise DamageError(f"{path} is truncated or damaged: it does not begin as an HDF5 file does")
    # Its superblock gives the file's length, at a place that depends on the block's version.
    place = {0: 40, 1: 44}.get(head[8], 28)
    require_size(path, int.from_bytes(head[place : place + head[13 if head[8] < 2 else 9]], "little"), "its header")
    return Item(HDF5, path, "an HDF5 file", frozenset([path]), NO_CHECKSUM)


NPY_FILE = FileType(examine_npy, r".*\.(npy|eqx)", lambda head: head.startswith(b"\x93NUMPY"))
NPZ_FILE = FileType(
    examine_npz, r".*\.npz", has_records=lambda names: names and all(name.endswith(".npy") for name in names)
)
KERAS_FILE = FileType(examine_keras, r".*\.keras", has_records=lambda names: KERAS_WEIGHTS in names)
HDF5_FILE = FileType(examine_hdf5, r".*\.(h5|hdf5)", lambda head: head.startswith(HDF5_MAGIC))


def _array_bytes(file: IO[bytes], scan: PickleScan) -> int:
    """Read a header, and return the length of the data that is left to read. An array of objects is scanned here."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        scan.unpickle(file)
        return 0
    return math.prod(shape) * dtype.itemsize


def _why_untrusted(scan: PickleScan) -> str:
    return "; ".join(filter(None, [HOLDS_OBJECTS, scan.refusal])) if scan.names else ""


def _keras_records(path: Path) -> dict[str, Any]:
    """Return what a .keras file holds beside its weights. Its metadata.json has only a date and a version."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name not in (KERAS_WEIGHTS, "metadata.json", "config.json")]
        numbers: dict[str, int] = {}  # Keras names a shared object by its address
        config = re.sub(
            r'("shared_object_id": )(\d+)',
            lambda match: f"{match[1]}{numbers.setdefault(match[2], len(numbers))}",
            archive.read("config.json").decode(),
        )
        assets = {name: archive.read(name).hex() for name in names}
        return {"the Keras configuration": json.loads(config), "the Keras assets": assets}
