"""How the files and the metadata beside the leaves of two checkpoints differ."""

import filecmp
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from compat.checkpoints.checksums import CHECKSUMS, listed_checksums, mismatches
from compat.checkpoints.identified import DamageError, Identified, read_json
from compat.checkpoints.names import files_in
from compat.checkpoints.pickled import Inert

# By the name of a JSON file, the fields that its library holds as sets, and so writes in any order.
SETS = {
    "adapter_config.json": (
        *("target_modules", "exclude_modules", "feedforward_modules", "modules_to_save"),
        *("target_modules_bd_a", "target_modules_bd_b"),
    )
}
TRAINER_ARGUMENTS = "training_args.bin"
# These say only where a run writes and where it starts, so a run and its resumed twin need not agree in them.
PLACES = ("output_dir", "logging_dir", "run_name", "resume_from_checkpoint")


def is_trainer_arguments(item: Identified) -> bool:
    return item.path.name == TRAINER_ARGUMENTS and "output_dir" in item.settings and not item.has_arrays


def trainer_arguments(item: Identified) -> dict[str, Any]:
    """Return the fields of the Trainer's arguments, as they were read without running the pickle."""
    return {name: _as_json(value) for name, value in item.settings.items() if name not in PLACES}


def is_true_checksum_list(file: Path) -> bool:
    """Such a list says nothing that the other files do not, and differs whenever a library writes the same anew."""
    if file.name != CHECKSUMS or not file.is_file():
        return False
    listed = listed_checksums(file)
    return all(map(Path.is_file, listed)) and not any(mismatches(listed))


def differing_metadata(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[str]:
    for name in {**ours, **theirs}:
        if name in ours and name in theirs:
            if (keys := _differing_keys(ours[name], theirs[name])) is not None:
                yield f"{name}: another value{keys and f' of {keys}'}"
        else:
            yield f"only in {'A' if name in ours else 'B'}: {name}"


def differing_files(ours: Mapping[str, Path], theirs: Mapping[str, Path]) -> Iterator[str]:
    """JSON is compared by what it says, and any other file by its bytes."""
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            yield f"only in {'A' if name in ours else 'B'}: {name}"
        elif not is_alike(ours[name], theirs[name]):
            try:
                one, other = (_with_sets(side[name]) for side in (ours, theirs))
            except DamageError:
                yield f"{name} differs"
            else:
                if (keys := _differing_keys(one, other)) is not None:
                    yield f"{name} differs{keys and f' at {keys}'}"


def is_alike(one: Path, other: Path) -> bool:
    """Return whether two files have the same bytes, or two folders the same files. A pipe is like nothing."""
    if one.is_file() and other.is_file():
        return filecmp.cmp(one, other, shallow=False)
    if one.is_symlink() and other.is_symlink():
        return one.readlink() == other.readlink() and (not one.is_dir() or one.resolve().parent == one.parent.resolve())
    if not (one.is_dir() and other.is_dir()):
        return False
    ours, theirs = ([file.relative_to(folder) for file in files_in(folder)] for folder in (one, other))
    return ours == theirs and all(is_alike(one / name, other / name) for name in ours)


def _with_sets(file: Path) -> Any:
    if file.suffix != ".json" or not file.is_file():
        raise DamageError(f"{file} is not JSON")
    found = read_json(file)
    for name in SETS.get(file.name, ()):
        if isinstance(found, dict) and isinstance(found.get(name), list):
            found[name] = sorted(set(map(_text, found[name])))
    return found


def _differing_keys(one: Any, other: Any) -> str | None:
    """Return None if the two are equal, and else the keys at which they differ, if they have keys."""
    if _text(one) == _text(other):
        return None
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return ""
    both = one.keys() & other.keys()
    return ", ".join(key for key in one | other if key not in both or _text(one[key]) != _text(other[key]))


def _text(value: Any) -> str:
    """NaN is like NaN, 1 is not like 1.0, and the order of keys does not count."""
    return json.dumps(value, sort_keys=True)


def _as_json(node: Any, above: tuple[int, ...] = ()) -> Any:
    if id(node) in above:
        return f"the object {len(above) - above.index(id(node))} levels up"
    above = (*above, id(node))
    if isinstance(node, Inert) and node.name in ("set", "frozenset") and node.arguments:
        node = node.arguments[0]
        return sorted(_text(_as_json(member, above)) for member in node)
    if isinstance(node, Inert):
        return [node.name, _as_json(vars(node), above)]
    if isinstance(node, dict):
        return {_text(_as_json(key, above)): _as_json(value, above) for key, value in node.items()}
    if isinstance(node, (set, frozenset)):
        return sorted(_text(_as_json(member, above)) for member in node)
    if isinstance(node, (list, tuple)):
        return [_as_json(each, above) for each in node]
    return getattr(node, "name", "") if isinstance(node, type) else repr(node)
