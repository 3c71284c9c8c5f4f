"""One safetensors file. The library takes all tensors at once, so this writes the format, and the library proves it."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from .spools import Spools, planned_leaves

DTYPES = {
    **{f"{name}{bits}": f"{name[0].upper()}{bits}" for name in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
}


def write(spools: Spools, target: Path) -> None:
    # The widest first, so that each tensor is aligned.
    leaves = list(planned_leaves(spools.plan["state"]))
    leaves.sort(key=lambda leaf: -leaf[1]["length"] // max(1, math.prod(leaf[1]["shape"])))
    header: dict[str, Any] = {"__metadata__": spools.plan["header"]} if spools.plan["header"] else {}
    end = 0
    for keys, source in leaves:
        start = end
        end += source["length"]
        entry = {"dtype": DTYPES[source["dtype"]], "shape": source["shape"], "data_offsets": [start, end]}
        header["/".join(keys)] = entry
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with target.open("xb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, source in leaves:
            file.write(spools.data(source))
