"""All that a checkpoint holds beside its leaves: other files, and the metadata that its formats have a place for."""

import itertools
import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from compat.checkpoints.array_files import KERAS_WEIGHTS
from compat.checkpoints.contents import NESTING_NOTE
from compat.checkpoints.identified import Identified
from compat.checkpoints.inventory import Inventory
from compat.checkpoints.names import is_someone_elses
from compat.checkpoints.orbax_details import ROOT_METADATA, TREE_METADATA, own_metadata
from compat.checkpoints.orbax_files import STEP_METADATA

LOG = re.compile(r"(?is).*\.(log|out|err|md|png|jpe?g|gif|svg|pdf|mp4|wav)|events\.out\.tfevents.*")


def side_files(source: Inventory, more: Iterable[Path] = ()) -> dict[str, Path]:
    """Return each file or folder that is no item, under the shortest name that is free.

    So `step_1/state.json` of one run has the name of `step_2/state.json` of another.
    """
    found: dict[str, Path] = {}
    files = [*more, *source.side_files, *(file for file in source.unread if not _is_left_over(file, source))]
    for file in sorted(files, key=lambda file: -len(file.parts)):
        folders = [each for each in (source.base, *source.steps[::-1], source.path) if each in file.parents]
        names = [str(file.relative_to(folder)) for folder in folders] or [file.name]
        longer = ("../" * up + names[-1] for up in itertools.count(1))
        found[next(name for name in itertools.chain(names, longer) if name not in found)] = file
    return found


def is_log(path: Path) -> bool:
    """Return whether it is a log, a picture, a README or a logger's folder, none of which a resume reads."""
    return is_someone_elses(path) if path.is_dir() else bool(LOG.fullmatch(path.name))


def marker_metadata(source: Inventory) -> dict[Path, tuple[str, Any]]:
    """Return what the user stored in each metadata file of an Orbax step or run, with a name for it."""
    found = {}
    for file in source.markers:
        if file.name in (ROOT_METADATA, "metadata"):
            found[file] = "the run's metadata", own_metadata(file)
        elif file.name == STEP_METADATA:
            folder = file.parent.relative_to(source.base) if source.base in file.parent.parents else ""
            found[file] = f"the step's metadata{folder and f' in {folder}'}", own_metadata(file)
    return {file: named for file, named in found.items() if named[1]}


def item_metadata(item: Identified) -> dict[str, Any]:
    """Return what the item's files hold beside its leaves, by a name for it. HDF5's attributes need a reader."""
    found = {}
    if item.kind == "orbax":
        found["the custom metadata"] = own_metadata(item.path / TREE_METADATA)
    elif item.kind == "safetensors":
        found["the header's notes"] = header_notes(item)
    elif item.kind == "hdf5" and zipfile.is_zipfile(item.path):
        found = _keras_records(item.path)
    return {of_item(name, item): value for name, value in found.items() if value}


def header_notes(item: Identified) -> dict[str, str]:
    """Return the user's notes in a safetensors header. `format` only names the framework that wrote it."""
    return {name: text for name, text in item.settings.items() if name not in ("format", NESTING_NOTE)}


def of_item(name: str, item: Identified) -> str:
    return f"{name} of {item.name}" if item.name else name


def _keras_records(path: Path) -> dict[str, Any]:
    """Leave out metadata.json, which has only the date and Keras's version."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name not in (KERAS_WEIGHTS, "metadata.json", "config.json")]
        numbers: dict[str, int] = {}  # Keras names a shared object by its address
        config = re.sub(
            r'("shared_object_id": )(\d+)',
            lambda match: f"{match[1]}{numbers.setdefault(match[2], len(numbers))}",
            archive.read("config.json").decode(),
        )
        assets = {name: archive.read(name).hex() for name in names}
        return {"the Keras configuration": json.loads(config), "the Keras assets": assets}


def _is_left_over(file: Path, source: Inventory) -> bool:
    """A data file of DCP or OCDBT that the metadata does not lead to is no part of the state."""
    if file.suffix == ".distcp":
        return any(item.kind == "dcp" and item.path == file.parent for item in source.items)
    tree = file.parents[2] if file.match("ocdbt.process_*/d/*") else file.parents[1] if file.match("d/*") else None
    return any(item.kind == "orbax" and item.path == tree for item in source.items)
