"""Read a safetensors file or its shards, and write one file."""

from __future__ import annotations

import importlib.util
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open

from .leaves import Wanted, everything, shard_files
from .spool import SAFETENSORS_DTYPES, MappedSpools, planned_leaves


def read_tensor_by_tensor(path: Path, wanted: Wanted = everything) -> Iterator[tuple[Any, Any]]:
    framework = "pt" if importlib.util.find_spec("torch") else "np"
    if framework == "np" and importlib.util.find_spec("ml_dtypes"):
        importlib.import_module("ml_dtypes")  # it teaches NumPy bfloat16
    for file in shard_files(path):
        with safe_open(str(file), framework) as opened:
            names = [name for name in reversed(opened.keys()) if wanted((name,))]
        while names:
            with safe_open(str(file), framework) as opened:  # opening it anew unmaps what was read
                size = 0
                while names and size < 1 << 27:
                    tensor = opened.get_tensor(names[-1])
                    size += tensor.nbytes
                    yield (names.pop(),), tensor


def write_safetensors(spools: MappedSpools, target: Path) -> None:
    """Write the format directly, since the library takes all tensors at once."""
    # The widest dtype comes first, so that each tensor is aligned.
    leaves = list(planned_leaves(spools.plan["state"]))
    leaves.sort(key=lambda leaf: -leaf[1]["length"] // max(1, math.prod(leaf[1]["shape"])))
    header: dict[str, Any] = {"__metadata__": spools.plan["header"]} if spools.plan["header"] else {}
    end = 0
    for keys, source in leaves:
        start = end
        end += source["length"]
        entry = {"dtype": SAFETENSORS_DTYPES[source["dtype"]], "shape": source["shape"], "data_offsets": [start, end]}
        header["/".join(keys)] = entry
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with target.open("xb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, source in leaves:
            file.write(spools.data(source))
