"""Count the NaNs and infinities of an array, and notice one that holds nothing but zeros."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from .torch_leaves import is_tensor

BLOCK = 1 << 20


def remark_on(array: Any) -> str:
    import numpy as np

    nans = infinities = 0
    is_zero = size = math.prod(array.shape)
    for block in _blocks(array):
        is_zero = is_zero and not block.any()
        if block.dtype.kind in "fc" and not np.isfinite(block).all():
            nans, infinities = nans + int(np.isnan(block).sum()), infinities + int(np.isinf(block).sum())
    counts = [f"{count:,} {name}" for count, name in ((nans, "NaN"), (infinities, "inf")) if count]
    if counts:
        return f"{' and '.join(counts)} of {size:,}"
    return "all zero" if is_zero and size > 1 else ""  # a single zero is a counter


def _blocks(array: Any) -> Iterator[Any]:
    """As NumPy arrays whose dtype NumPy itself can test. What cannot be made one is a block with nothing to remark."""
    import numpy as np

    name = str(array.dtype)
    is_numeric = any(kind in name for kind in ("float", "int", "complex", "bool")) and "_x2" not in name
    if is_tensor(array):
        is_packed = name[-4:-1] == "int" and name[-1] < "8"
        is_numeric = is_numeric and not is_packed and str(array.layout) == "torch.strided" and not array.is_meta
    if not is_numeric:
        yield np.ones(1)
        return
    flat = array.reshape(-1)
    for start in range(0, len(flat), BLOCK):
        block = flat[start : start + BLOCK]
        if is_tensor(block):
            block = block.detach().resolve_conj().resolve_neg()
            is_narrow = block.element_size() < 4 and block.is_floating_point()
            yield (block.cdouble() if block.is_complex() else block.float() if is_narrow else block).numpy()
        else:
            yield block if block.dtype.type.__module__ == "numpy" else block.astype("float32")
