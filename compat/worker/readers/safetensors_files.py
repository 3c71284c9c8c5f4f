"""safetensors, as one file or a folder of them."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open

from .shards import files_of
from .trees import Wanted, everything


def read_tensor_by_tensor(path: Path, wanted: Wanted = everything) -> Iterator[tuple[Any, Any]]:
    framework = "pt" if importlib.util.find_spec("torch") else "np"
    if framework == "np" and importlib.util.find_spec("ml_dtypes"):
        importlib.import_module("ml_dtypes")  # teaches NumPy bfloat16
    for file in files_of(path):
        with safe_open(str(file), framework) as opened:
            names = [name for name in reversed(opened.keys()) if wanted((name,))]
        while names:
            with safe_open(str(file), framework) as opened:  # anew now and then, so that what was read is unmapped
                size = 0
                while names and size < 1 << 27:
                    tensor = opened.get_tensor(names[-1])
                    size += tensor.nbytes
                    yield (names.pop(),), tensor
