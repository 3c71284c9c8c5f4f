"""The header of a safetensors file, held to the file's size."""

import json
from pathlib import Path

from compat.checkpoints.identified import NO_CHECKSUM, DamageError, Identified, require_size
from compat.model.wording import count_of

LONGEST_HEADER = 1 << 27


def safetensors_file(path: Path, _: bool = True) -> Identified:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        try:
            if start > LONGEST_HEADER:
                raise ValueError("no header is so long")
            require_size(path, start, "its header")
            header = json.loads(file.read(start - 8))
            notes = dict(header.pop("__metadata__", None) or {})
            end = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamageError(f"{path} has a damaged safetensors header") from error
    require_size(path, end, "its header")
    if size > end:
        raise DamageError(f"{path} is damaged: {count_of(size - end, 'byte')} follow its last tensor")
    what = f"a safetensors file of {count_of(len(header), 'tensor')}"
    return Identified("safetensors", path, what, frozenset([path]), NO_CHECKSUM, keys=tuple(header), settings=notes)
