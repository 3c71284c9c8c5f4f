"""safetensors, as one file or a folder of them."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open


def read_tensor_by_tensor(path: Path) -> Iterator[tuple[Any, Any]]:
    framework = "pt" if importlib.util.find_spec("torch") else "np"
    if framework == "np" and importlib.util.find_spec("ml_dtypes"):
        importlib.import_module("ml_dtypes")  # teaches NumPy bfloat16
    for file in sorted(path.glob("*.safetensors")) if path.is_dir() else [path]:
        with safe_open(str(file), framework) as opened:
            names = opened.keys()
        for name in names:
            with safe_open(str(file), framework) as opened:  # anew, so that what was read is unmapped
                yield (name,), opened.get_tensor(name)
