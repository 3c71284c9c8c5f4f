"""What each format that `convert` writes can hold, and how leaves are laid out for it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from compat.judge.describing import show
from compat.model.errors import UsageError
from compat.subjects.checkpoints.contents import Key, Leaf
from compat.subjects.checkpoints.inventory import Inventory
from compat.subjects.checkpoints.steps import STEP
from compat.worker.records import PYTHON_NUMBER
from compat.worker.spooled import KeyKind, PlannedLeaf, Spooled
from compat.worker.writers.safetensors_file import DTYPES

Format = Literal["orbax", "dcp", "torch", "safetensors"]
POSITIONS = ("InList", "InTuple")
TORCH_DTYPE = re.compile(
    r"bool|u?int(8|16|32|64)|b?float(16|32|64)|float8_e(4m3fn|5m2|8m0fnu)(uz|fnuz)?|complex(64|128)"
)
ORBAX_DTYPE = re.compile(r"bool|u?int(4|8|16|32|64)|b?float(16|32|64)|float8_\w+|complex(64|128)")


@dataclass(frozen=True)
class Target:
    title: str
    writer: str  # in worker/writers/
    requires: str
    framework: str | None


TARGETS: dict[Format, Target] = {
    "orbax": Target("Orbax", "orbax_folder", "orbax.checkpoint", "jax"),
    "dcp": Target("DCP", "dcp_folder", "torch", "torch"),
    "torch": Target("torch.save", "torch_file", "torch", "torch"),
    "safetensors": Target("safetensors", "safetensors_file", "safetensors", None),
}


def misfit(leaf: Leaf, to: Format) -> str:
    """What the leaf is, if the format cannot hold that."""
    record, is_pickled = leaf.record, to in ("dcp", "torch")
    if not leaf.keys and to != "torch":
        return "a value with no name; give it one with --rename '^$=NAME'"
    if record["kind"] == "unread" or record["kind"] == "opaque":
        return f"a {record['type']}, which cannot be compared"
    if record["kind"] == "array" and record["shards"]:
        dtype = record["dtype"]
        fits = {
            "safetensors": dtype in DTYPES,
            "orbax": ORBAX_DTYPE.fullmatch(dtype) and all(record["shape"]),
        }.get(to, TORCH_DTYPE.fullmatch(dtype) or _is_from_torch(leaf))
        return "" if fits else f"an array {dtype}{record['shape']}"
    is_empty = record["kind"] == "container" and not record["items"]
    if is_empty and to == "dcp" and record["type"] not in ("list", "tuple"):
        return "an empty dict, which DCP leaves out"
    if is_pickled or (to == "orbax" and (is_empty or record["type"] in ("NoneType", "str"))):
        return ""
    if record["kind"] == "value":
        return "None" if record["type"] == "NoneType" else f"the {record['type']} {show(record)[:40]}"
    return f"an empty {record['type']}" if is_empty else f"a {record['type']}"


def planned(leaves: Sequence[Leaf], sources: Mapping[Leaf, Spooled], to: Format) -> list[PlannedLeaf]:
    paths = {leaf: _split(leaf.keys) if to == "orbax" else leaf.keys for leaf in leaves}
    children: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for keys in paths.values():
        for depth, (kind, text) in enumerate(keys):
            children[_texts(keys[:depth])].setdefault(text, kind)
    if to != "safetensors" and (both := next((leaf for leaf in leaves if _texts(paths[leaf]) in children), None)):
        raise UsageError(f"{both.path} would be both a leaf and the parent of others; change one with --rename")
    kinds = {parent: _kinds(found, to) for parent, found in children.items()}
    plan = []
    for leaf, keys in paths.items():
        source = sources[leaf]
        if to in ("dcp", "torch") and source["form"].startswith("numpy") and not _is_from_torch(leaf):
            source = {**source, "form": "tensor"}
        elif to == "orbax" and source["form"] == "numpy scalar":  # it would come back as a Python number
            source = {**source, "form": "numpy"}
        typed = [(kinds[_texts(keys[:depth])][text], text) for depth, (_, text) in enumerate(keys)]
        plan.append(PlannedLeaf(keys=typed, source=source))
    return plan


def orbax_folders(source: Inventory, target: Path) -> Path:
    """Those above an Orbax source's leaves, as in 100/default, less the ones that the target's own name stands for."""
    if any(item.kind not in ("orbax", "json") for item in source.items):
        return Path()
    names = source.base.relative_to(source.path).parts
    steps = {step.name for step in source.steps} if STEP.fullmatch(target.name) else set()
    named = [depth for depth, name in enumerate(names, 1) if name == target.name or name in steps]
    return Path(*names[max(named, default=0) :])


def changes_of_form(leaves: Sequence[Leaf], to: Format) -> Iterator[str]:
    """What the format holds with the same paths and values, but as another type."""
    numbers = [leaf.path for leaf in leaves if leaf.record["type"] == PYTHON_NUMBER]
    if numbers and to == "safetensors":
        yield f"Python numbers became tensors with no dimensions: {_some(numbers)}"
    kept = {"torch": ("str", "int", *POSITIONS), "safetensors": ("str",)}.get(to, ("str", *POSITIONS))
    if retyped := [leaf.path for leaf in leaves if any(kind not in kept for kind, _ in leaf.keys)]:
        yield f"Keys that were not text became text: {_some(retyped)}"
    tupled = [leaf.path for leaf in leaves if any(kind == "InTuple" for kind, _ in leaf.keys)]
    if tupled and to == "orbax":
        yield f"Tuples became lists: {_some(tupled)}"
    if any(leaf.item.kind in ("torch-file", "pickle") for leaf in leaves):
        yield "Any named tuple, or dict of a class of its own, became a plain dict, and any Parameter a plain tensor"
    if any(leaf.item.has_typed_keys for leaf in leaves):
        yield "Typed random keys became their uint32 data; jax.random.wrap_key_data gives them back"


def _some(paths: Sequence[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if paths[3:] else "")


def _is_from_torch(leaf: Leaf) -> bool:
    """There, a NumPy array is one on purpose, as NumPy's random state is."""
    return leaf.item.kind in ("dcp", "torch-file")


def _texts(keys: Sequence[Key]) -> tuple[str, ...]:
    return tuple(text for _, text in keys)


def _split(keys: Sequence[Key]) -> tuple[Key, ...]:
    """Orbax would take a key with a slash for a folder."""
    return tuple((kind, part) for kind, text in keys for part in text.split("/"))


def _kinds(children: Mapping[str, str], to: Format) -> dict[str, KeyKind]:
    """Positions stay so only if they are all there."""
    [first, *others] = dict.fromkeys(children.values())
    if first in POSITIONS and not others and set(children) == set(map(str, range(len(children)))):
        return dict.fromkeys(children, "InList" if to == "orbax" else cast(KeyKind, first))
    return {text: "int" if kind == "int" and to == "torch" else "str" for text, kind in children.items()}
