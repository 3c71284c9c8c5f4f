"""NumPy's files, Equinox's, which are NumPy's end to end, and those of Keras."""

import json
import math
import zipfile
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from compat.checkpoints.identified import NO_CHECKSUM, DamageError, Identified, require_size
from compat.checkpoints.pickled import BROKEN, Vetting
from compat.checkpoints.torch_files import CRC_PROOF
from compat.model.wording import count_of

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
KERAS_WEIGHTS = "model.weights.h5"
HOLDS_OBJECTS = "it holds an array of objects, which is a pickle"


def npy_file(path: Path, _: bool = True) -> Identified:
    count, vetting = 0, Vetting()
    with path.open("rb") as file:
        while not count or file.peek(1):
            try:
                size = _array_bytes(file, vetting)
            except BROKEN as error:
                raise DamageError(f"{path} is truncated or damaged: array {count} has no whole header") from error
            require_size(path, file.seek(size, 1), f"array {count}")
            count += 1
    proof = NO_CHECKSUM + (", nor would arrays that are missing from its end" if path.suffix != ".npy" else "")
    what = f"{count_of(count, 'NumPy array')}{', one after the other' * (count > 1)}"
    return Identified("numpy", path, what, frozenset([path]), proof, untrusted=_distrust(vetting))


def npz_file(path: Path, deep: bool) -> Identified:
    vetting = Vetting(deep)
    try:
        with zipfile.ZipFile(path) as archive:
            vetting.check_crcs(archive)
            sizes = [_array_bytes(archive.open(name), vetting) for name in archive.namelist()]
    except BROKEN as error:
        raise DamageError(f"{path} is truncated or damaged ({error})") from error
    what = f"an npz file of {count_of(len(sizes), 'array')}"
    return Identified("numpy", path, what, frozenset([path]), CRC_PROOF, untrusted=_distrust(vetting))


def keras_file(path: Path, deep: bool) -> Identified:
    try:
        with zipfile.ZipFile(path) as archive:
            Vetting(deep).check_crcs(archive)
            archive.getinfo(KERAS_WEIGHTS)
            metadata, config = (json.loads(archive.read(name)) for name in ("metadata.json", "config.json"))
            what = f"a Keras model, {'with' if config.get('compile_config') else 'without'} its optimiser"
            writer = f"Keras {metadata['keras_version']}"
            return Identified("hdf5", path, what, frozenset([path]), CRC_PROOF, writer)
    except BROKEN as error:
        raise DamageError(f"{path} is truncated or damaged, or not from Keras ({error})") from error


def hdf5_file(path: Path, _: bool = True) -> Identified:
    with path.open("rb") as file:
        head = file.read(64)
    if not head.startswith(HDF5_MAGIC) or len(head) < 64:
        raise DamageError(f"{path} is truncated or damaged: it does not begin as an HDF5 file does")
    # Its superblock gives the file's length, at a place that depends on the block's version.
    place = {0: 40, 1: 44}.get(head[8], 28)
    require_size(path, int.from_bytes(head[place : place + head[13 if head[8] < 2 else 9]], "little"), "its header")
    return Identified("hdf5", path, "an HDF5 file", frozenset([path]), NO_CHECKSUM)


def _array_bytes(file: IO[bytes], vetting: Vetting) -> int:
    """Read a header, and return the length of the data that is left to read. An array of objects is vetted here."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        vetting.unpickle(file)
        return 0
    return math.prod(shape) * dtype.itemsize


def _distrust(vetting: Vetting) -> str:
    return "; ".join(filter(None, [HOLDS_OBJECTS, vetting.refusal])) if vetting.names else ""
