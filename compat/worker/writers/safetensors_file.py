"""One safetensors file. The library takes all tensors at once, so this writes the format, and the library proves it."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from .spools import Spools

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
    plan = sorted(spools.plan, key=lambda leaf: -leaf["source"]["length"] // max(1, math.prod(leaf["source"]["shape"])))
    header: dict[str, Any] = {"__metadata__": dict(spools.notes)}
    end = 0
    for leaf in plan:
        source, start = leaf["source"], end
        end += source["length"]
        entry = {"dtype": DTYPES[source["dtype"]], "shape": source["shape"], "data_offsets": [start, end]}
        header["/".join(text for _, text in leaf["keys"])] = entry
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with target.open("xb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for leaf in plan:
            file.write(spools.data(leaf["source"]))
