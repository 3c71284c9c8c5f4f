"""What is in the cache of environments, and how large it is."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from compat.model.errors import UsageError
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES
from compat.stacks.catalog import as_pins, named_stacks
from compat.stacks.environments import built_folders, environment_folder, folder_name, remove


def listing() -> Iterator[tuple[str, str, str]]:
    """The named stacks, then whatever else was built."""
    others = built_folders()
    for label, stack in named_stacks().items():
        pins = as_pins(stack.locked_versions) or stack.pins
        versions = [pin.replace("==", " ") for name in MAIN_PACKAGES for pin in pins if pin.partition("==")[0] == name]
        folder = environment_folder(stack)
        yield label, ", ".join([*versions, f"Python {stack.python}"]), _size(folder) if folder in others else "no"
        others = [other for other in others if other != folder]
    yield from ((folder.name, "", _size(folder)) for folder in others)


def remove_named(names: Sequence[str]) -> Iterator[str]:
    named, folders = named_stacks(), built_folders()
    chosen: dict[Path, None] = {}
    for name in names:
        labels = {folder_name(name), *(label for label, stack in named.items() if stack.framework == name)}
        found = [f for f in folders if name in ("all", f.name) or f.name.rpartition("-")[0] in labels]
        if not found and name not in ("all", *RUNTIMES, *named):
            raise UsageError(f"there is no stack {name!r} to remove; `ckpt-compat stacks` lists them")
        chosen |= dict.fromkeys(found)
    for folder in chosen:
        remove(folder)
        yield folder.name


def _size(folder: Path) -> str:
    return f"{sum(path.lstat().st_size for path in folder.rglob('*')) / 1e9:.1f} GB"
