"""Keep a scenario's checkpoint with the values that must come back, and hold a later `load` to them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from compat.judge.describing import shards_in
from compat.judge.ranks import check_saved
from compat.model.errors import UsageError
from compat.model.files import Frozen, read_json, write_text
from compat.model.history import Checkpoint
from compat.model.results import StackInfo
from compat.model.topology import Topology
from compat.processes.folders import copy_whole
from compat.worker import records

MANIFEST = "kept.json"
FIRST_FORMAT = (
    "kept in format 1, so weight tying, requires_grad, sparse layouts and static fields other than plain values "
    "were not compared; keep it again to have them checked"
)


class Kept(Frozen):
    format: Literal[1, 2] = 2  # that of the records
    stack: str
    versions: StackInfo
    frameworks: tuple[str, ...]
    save_on: Topology
    # By rank, as the worker recorded them. `file` is relative to the folder.
    states: list[Any] = Field(min_length=1)


def write_kept(saved: Checkpoint, folder: Path, stack: str, versions: StackInfo, save_on: Topology) -> None:
    """The folder appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as aside:
        partial = Path(aside, "kept")
        copy_whole(saved.path.parent, partial)
        for shard in _spilled(saved.states):
            shard["file"] = f"spill/{Path(shard['file']).name}"
        states = list(saved.states)
        kept = Kept(stack=stack, versions=versions, frameworks=saved.frameworks, save_on=save_on, states=states)
        write_text(partial / MANIFEST, kept.model_dump_json() + "\n")
        partial.rename(folder)


def read_kept(folder: Path, well_formed: bool = False) -> tuple[Kept, Checkpoint]:
    """A state that is known to be `well_formed` may hold nothing but empty arrays and containers."""
    if not (folder / MANIFEST).is_file() or not (folder / "checkpoint").is_dir():
        raise UsageError(f"{folder} lacks {MANIFEST} or checkpoint/, so it is not a folder that `keep` wrote")
    kept = read_json(folder / MANIFEST, Kept)
    try:
        for shard in _spilled(kept.states):
            shard["file"] = str((folder / "spill" / Path(shard["file"]).name).resolve(strict=True))
        if not well_formed:
            check_saved(kept.states)
    except (OSError, KeyError, TypeError, ValueError, UsageError) as error:
        raise UsageError(f"{folder} is incomplete or damaged: {error}") from error
    note = FIRST_FORMAT if kept.format == 1 else ""
    return kept, Checkpoint(folder / "checkpoint", kept.states, kept.frameworks, note, kept.format)


def _spilled(states: Sequence[records.Record]) -> list[records.Shard]:
    return [shard for state in states for shard in shards_in(state) if "file" in shard]
