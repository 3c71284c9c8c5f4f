"""Write and read the folder of `keep`: a scenario's checkpoint, and the values that a later `load` must return."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from compat.judge.ranks import check_saved
from compat.judge.records import shards_in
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
    format: Literal[1, 2] = 2  # the format of the records in `states`
    stack: str
    versions: StackInfo
    frameworks: tuple[str, ...]
    save_on: Topology
    # There is one record for each rank. A shard's `file` is relative to the folder.
    states: list[Any] = Field(min_length=1)


def write_kept(saved: Checkpoint, folder: Path, stack: str, versions: StackInfo, save_on: Topology) -> None:
    """Write the folder so that it appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as aside:
        partial = Path(aside, "kept")
        copy_whole(saved.path.parent, partial)
        for shard in _shards_in_files(saved.states):
            shard["file"] = f"spill/{Path(shard['file']).name}"
        states = list(saved.states)
        kept = Kept(stack=stack, versions=versions, frameworks=saved.frameworks, save_on=save_on, states=states)
        write_text(partial / MANIFEST, kept.model_dump_json() + "\n")
        partial.rename(folder)


def read_kept(folder: Path, well_formed: bool = False) -> tuple[Kept, Checkpoint]:
    """Read the folder. Unless it is known to be `well_formed`, refuse a state that holds nothing to compare."""
    if not (folder / MANIFEST).is_file() or not (folder / "checkpoint").is_dir():
        raise UsageError(f"{folder} lacks {MANIFEST} or checkpoint/, so it is not a folder that `keep` wrote")
    kept = read_json(folder / MANIFEST, Kept)
    try:
        for shard in _shards_in_files(kept.states):
            shard["file"] = str((folder / "spill" / Path(shard["file"]).name).resolve(strict=True))
        if not well_formed:
            check_saved(kept.states)
    except (OSError, KeyError, TypeError, ValueError, UsageError) as error:
        raise UsageError(f"{folder} is incomplete or damaged: {error}") from error
    note = FIRST_FORMAT if kept.format == 1 else ""
    return kept, Checkpoint(folder / "checkpoint", kept.states, kept.frameworks, note, kept.format)


def _shards_in_files(states: Sequence[records.Record]) -> list[records.Shard]:
    return [shard for state in states for shard in shards_in(state) if "file" in shard]
