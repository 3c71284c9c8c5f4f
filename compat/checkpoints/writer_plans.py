"""The plan from which a writer builds one part of the target of `convert` out of the spooled leaves."""

from collections.abc import Mapping
from pathlib import Path

from compat.checkpoints.arrangement import Part
from compat.checkpoints.changes import (
    is_number,
)
from compat.checkpoints.contents import (
    AS_TEXT,
    NESTING_NOTE,
    PLAIN_DICT,
    Branch,
    Key,
    Leaf,
    leaves_under,
    nesting_note,
)
from compat.checkpoints.targets import Format, is_from_torch
from compat.worker.spooled import KeyKind, Plan, Planned, PlannedContainer, Spooled

# By an item's path and a leaf's stored keys, where its value lies.
Sources = Mapping[tuple[Path, tuple[str, ...]], Spooled]


def plan_for(part: Part, tree: Branch | Leaf, sources: Sources, to: Format) -> Plan:
    header = header_of(part) | nesting_note(leaves_under(tree)) if to == "safetensors" else {}
    return Plan(state=_planned(tree, sources, to), header=header)


def header_of(part: Part) -> dict[str, str]:
    """Return the notes for a safetensors header. A new file says `format`, without which transformers refuses it."""
    items = (item for item in part.sources if item.kind == "safetensors")
    notes = {name: text for item in items for name, text in item.settings.items() if name != NESTING_NOTE}
    return notes if part.item else {"format": "pt"} | notes


def _planned(node: Branch | Leaf, sources: Sources, to: Format) -> Planned:
    if isinstance(node, Leaf) and node.stored is not None:
        return _source_of(node, sources[node.item.path, node.stored], to)
    branch = node if isinstance(node, Branch) else Branch(PLAIN_DICT)
    container = branch.container
    return PlannedContainer(
        base="dict" if container.base == "named tuple" else container.base,
        shell=container.shell,
        modules=dict(container.old_module_names),
        is_one_entry=container.is_one_entry,
        children=[(*_planned_key(key), _planned(child, sources, to)) for key, child in branch.children.values()],
    )


def _planned_key(key: Key) -> tuple[KeyKind, str]:
    if key.kind != AS_TEXT and (pickled := key.container.keys.get(f"{key.kind} {key.text}")):
        return "pickle", pickled
    return "int" if key.kind == "int" else "float" if key.kind == "float" else "str", key.text


def _source_of(leaf: Leaf, source: Spooled, to: Format) -> Spooled:
    if leaf.generator:
        return {**source, "form": "random key", "dtype": leaf.generator}
    if is_number(leaf):
        return {**source, "form": "number"}
    if to in ("dcp", "torch") and source["form"].startswith("numpy") and not is_from_torch(leaf):
        return {**source, "form": "tensor"}
    if to == "orbax" and source["form"] == "numpy scalar":  # it would come back as a Python number
        return {**source, "form": "numpy"}
    return source
