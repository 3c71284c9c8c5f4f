"""Text for plain values, which is equal only for equal values, in every process and every version of NumPy."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any


def plain_text(node: Any) -> str | None:
    """None if it is no plain value. A float gives its bits, which repr loses for a NaN."""
    if isinstance(node, float):
        return f"float:{struct.pack('<d', node).hex()}"
    if isinstance(node, int):
        return f"int:{int(node):x}"
    if isinstance(node, (bytes, bytearray)):
        return repr(bytes(node))
    if isinstance(node, str):
        return str.__repr__(node)
    plain_module = type(node).__module__ in ("datetime", "decimal", "fractions", "uuid")
    library_value = type(node).__name__ in ("dtype", "device") or type(node).__module__ == "numpy.dtypes"
    if node is None or isinstance(node, (complex, range, PurePath)) or plain_module or library_value:
        return repr(node)
    return None


def set_text(members: Iterable[str]) -> str:
    return "{" + ", ".join(sorted(members, key=lambda text: (len(text), text))) + "}"


def without_numpy(node: Any) -> Any:
    return node.item() if type(node).__module__ == "numpy" and hasattr(node, "item") else node
