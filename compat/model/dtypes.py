"""NumPy's dtypes, with bfloat16 and the others that ml_dtypes adds."""

import importlib
from typing import Any

import numpy as np


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        ml_dtypes()
    return np.dtype(name)


def ml_dtypes() -> Any:
    """It can take a second to import, and most commands never meet one of its dtypes."""
    return importlib.import_module("ml_dtypes")
