"""Recognise, verify, read and write a safetensors file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from compat.checkpoints.contents import POSITIONS, Branch, Leaf, leaves_under
from compat.checkpoints.files import DamageError, require_size
from compat.checkpoints.item import NESTING_NOTE, NO_CHECKSUM, CheckpointFormat, FileType, Item, LeafNotes, Reader
from compat.checkpoints.writing import SpoolIndex, TargetItem, Writer
from compat.model.errors import UsageError
from compat.model.wording import count_of, first_few
from compat.worker.checkpoints.spool import SAFETENSORS_DTYPES, WritePlan
from compat.worker.records import ArrayRecord

LONGEST_HEADER = 1 << 27

SAFETENSORS = CheckpointFormat(
    "safetensors",
    # The recipe reads with torch if the stack has that.
    Reader("safetensors", "safetensors", None, ("read_tensor_by_tensor",), preload=("numpy", "torch")),
    key_kind="str",
    has_flat_names=True,
    can_be_sharded=True,
    leaf_notes=lambda item: _read_nesting_note(item),
    metadata=lambda item: {"the header's notes": _user_notes(item)},
)


def examine_safetensors(path: Path, _: bool = True) -> Item:
    """Verify that the header is whole, and that it accounts for exactly the file's size."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        try:
            if start > LONGEST_HEADER:
                raise ValueError("no header is so long")
            require_size(path, start, "its header")
            header = json.loads(file.read(start - 8))
            notes = dict(header.pop("__metadata__", None) or {})
            end = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamageError(f"{path} has a damaged safetensors header") from error
    require_size(path, end, "its header")
    if size > end:
        raise DamageError(f"{path} is damaged: {count_of(size - end, 'byte')} follow its last tensor")
    what = f"a safetensors file of {count_of(len(header), 'tensor')}"
    return Item(SAFETENSORS, path, what, frozenset([path]), NO_CHECKSUM, keys=tuple(header), settings=notes)


SAFETENSORS_FILE = FileType(examine_safetensors, r".*\.safetensors", lambda head: head[4:9] == b"\0\0\0\0{")


class SafetensorsWriter(Writer):
    format, function = SAFETENSORS, "write_safetensors"

    def is_one_file(self, target: Path) -> bool:
        return target.suffix == ".safetensors"

    def file_name(self, source_names: Iterable[str]) -> str:
        """PEFT and diffusers look for their weights under names of their own."""
        [name, *others] = list(source_names) or [""]
        is_theirs = name.startswith(("adapter_model.", "diffusion_pytorch_model.")) and not others
        return Path(name if is_theirs else "model").with_suffix(".safetensors").name

    def holds_array(self, leaf: Leaf, record: ArrayRecord) -> bool:
        return record["dtype"] in SAFETENSORS_DTYPES

    def keeps_metadata(self, item: Item, target: TargetItem) -> bool:
        is_in_header = item.format is SAFETENSORS and _user_notes(item).items() <= _header_of(target).items()
        return is_in_header or super().keeps_metadata(item, target)

    def remarks(self, leaves: Sequence[Leaf]) -> Iterator[str]:
        if numbers := [leaf.path for leaf in leaves if leaf.is_number]:
            yield f"Python numbers became tensors with no dimensions: {', '.join(first_few(numbers))}"

    def plan(self, target: TargetItem, tree: Branch | Leaf, index: SpoolIndex) -> WritePlan:
        return {**super().plan(target, tree, index), "header": _header_of(target) | _nesting_note(leaves_under(tree))}


def _user_notes(item: Item) -> dict[str, str]:
    """Return the user's notes in a safetensors header. `format` only names the framework that wrote it."""
    return {name: text for name, text in item.settings.items() if name not in ("format", NESTING_NOTE)}


def _header_of(target: TargetItem) -> dict[str, str]:
    """Return the notes for a safetensors header. A new file says `format`, without which transformers refuses it."""
    items = (item for item in target.sources if item.format is SAFETENSORS)
    notes = {name: text for item in items for name, text in item.settings.items() if name != NESTING_NOTE}
    return notes if target.item else {"format": "pt"} | notes


def _nesting_note(leaves: Iterable[Leaf]) -> dict[str, str]:
    """Return the header's note from which the names can be nested again, if there is anything to note."""
    nesting, numbers = {}, []
    for leaf in leaves:
        numbers += [leaf.path] * leaf.is_number
        if leaf.keys[1:] or leaf.keys[0].kind in POSITIONS:
            nesting[leaf.path] = [int(key.text) if key.kind in POSITIONS else key.text for key in leaf.keys]
    return {NESTING_NOTE: json.dumps({"keys": nesting, "numbers": numbers})} if nesting or numbers else {}


def _read_nesting_note(item: Item) -> LeafNotes:
    """Use only what still fits a name, since another tool may have renamed the tensors and kept the note."""
    try:
        note = json.loads(item.settings.get(NESTING_NOTE, '{"keys": {}, "numbers": []}'))
        fitting = {name: keys for name, keys in note["keys"].items() if "/".join(map(str, keys)) == name}
        return LeafNotes(fitting, set(note["numbers"]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{item.path} has a damaged note {NESTING_NOTE} in its header") from error
