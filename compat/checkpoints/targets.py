"""The formats that `convert` writes, and the leaves that each can hold."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from compat.checkpoints.changes import (
    is_number,
)
from compat.checkpoints.contents import (
    Leaf,
)
from compat.checkpoints.identified import Kind
from compat.judge.records import nodes, show
from compat.model.wording import first_few
from compat.worker.writers.safetensors_file import DTYPES

Format = Literal["orbax", "dcp", "torch", "safetensors"]
TORCH_DTYPE = re.compile(
    r"bool|u?int(8|16|32|64)|b?float(16|32|64)|float8_e(4m3fn|5m2|8m0fnu)(uz|fnuz)?|complex(64|128)"
)
ORBAX_DTYPE = re.compile(r"bool|u?int(4|8|16|32|64)|b?float(16|32|64)|float8_\w+|complex(64|128)")


@dataclass(frozen=True)
class Target:
    title: str
    kind: Kind
    writer: str  # in worker/writers/
    requires: str
    framework: str | None


TARGETS: dict[Format, Target] = {
    "orbax": Target("Orbax", "orbax", "orbax_folder", "orbax.checkpoint", "jax"),
    "dcp": Target("DCP", "dcp", "dcp_folder", "torch", "torch"),
    "torch": Target("torch.save", "torch-file", "torch_file", "torch", "torch"),
    "safetensors": Target("safetensors", "safetensors", "safetensors_file", "safetensors", None),
}


def misfit(leaf: Leaf, to: Format) -> str:
    """Return what the leaf is, if the format cannot hold that."""
    record, is_pickled = leaf.record, to in ("dcp", "torch")
    if not leaf.keys and to != "torch":
        return "a value with no name; give it one with --rename '^$=NAME'"
    if unread := next((node for _, node in nodes(record) if node["kind"] in ("unread", "opaque")), None):
        return f"{'' if unread is record else 'it holds '}a {unread['type']}, which cannot be compared"
    if record["kind"] == "array" and record["shards"]:
        dtype = record["dtype"]
        fits = {
            "safetensors": dtype in DTYPES,
            "orbax": ORBAX_DTYPE.fullmatch(dtype) and all(record["shape"]),
        }.get(to, TORCH_DTYPE.fullmatch(dtype) or is_from_torch(leaf))
        return "" if fits else f"an array {dtype}{record['shape']}"
    is_empty = record["kind"] == "container" and not record["items"]
    is_in_entry = any(key.container.is_one_entry or "tuple" in key.container.base for key in leaf.keys)
    if is_empty and to == "dcp" and record["type"] != "list" and not record.get("ordered"):
        return "" if is_in_entry or leaf.stored is None else "an empty dict, which DCP leaves out"
    if is_pickled or (to == "orbax" and (is_empty or record["type"] in ("NoneType", "str"))):
        return ""
    if record["kind"] == "value":
        return "None" if record["type"] == "NoneType" else f"the {record['type']} {show(record)[:40]}"
    return f"an empty {record['type']}" if is_empty else f"a {record['type']}"


def remarks_on(leaves: Sequence[Leaf], to: Format) -> Iterator[str]:
    """Yield what the code that loads the target must know of it."""
    numbers = [leaf.path for leaf in leaves if is_number(leaf)]
    if numbers and to == "safetensors":
        yield f"Python numbers became tensors with no dimensions: {', '.join(first_few(numbers))}"
    from_numpy = (leaf for leaf in leaves if leaf.record["type"].startswith("numpy") and not is_from_torch(leaf))
    if to in ("dcp", "torch") and any(from_numpy):
        yield "The arrays and NumPy's scalars became torch tensors"
    if to == "dcp" and any(leaf.item.kind != "dcp" and "param_groups" in leaf.texts for leaf in leaves):
        yield "dcp.load fills only what is there, so give the optimiser its state before the load: a new one has none"


def is_from_torch(leaf: Leaf) -> bool:
    """There, a NumPy array is one on purpose, as NumPy's random state is."""
    return leaf.item.kind in ("dcp", "torch-file") or leaf.item.framework == "torch"
