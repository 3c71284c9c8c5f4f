"""The names of what lies in and beside a checkpoint without being part of it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# What a desktop or a version control system leaves anywhere.
STRAY = re.compile(
    r"(?is)\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini|\.directory|.*:Zone\.Identifier|\.Trash.*|\.nfs[0-9a-f]+"
    r"|\.git(attributes|ignore)?|\.cache|\.ipynb_checkpoints|.*_\$folder\$"
)
# A file that holds no arrays, whatever else it is needed for.
BYSTANDER = re.compile(
    r"(?is).*\.(txt|log|out|err|md|html?|py|sh|jsonl?|ya?ml|toml|gin|[ct]sv|png|jpe?g|gif|svg|pdf|mp4|wav)"
    r"|events\.out\.tfevents.*"
)
# Tokenizers, which training does not change, and more of what runs leave behind.
NO_STATE = re.compile(
    r"(?is).*(token|spiece|sentencepiece|spm|vocab).*\.model|.*\.(spm|tiktoken|pyc|webp|mp3|wandb|swp)"
)
LOG_FOLDERS = ("wandb", "mlruns", "node_modules", "__pycache__")


def visible(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not STRAY.fullmatch(child.name))


def files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not STRAY.fullmatch(name))
        yield from (Path(parent, name) for name in sorted(names) if not STRAY.fullmatch(name))
        yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))


def is_someone_elses(folder: Path) -> bool:
    """A logger's folder, or a Python environment, whose .pth files are not torch's."""
    return folder.name in LOG_FOLDERS or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def own_name(path: Path) -> str:
    """Return the last name of a path, also if it ends in `.` or `..`."""
    return path.resolve().name if path.name in ("", "..") else path.name


def may_hold_state(file: Path) -> bool:
    """Return whether a file in no format of ours may be a trainer's state: it is neither text nor of a known kind."""
    if BYSTANDER.fullmatch(file.name) or NO_STATE.fullmatch(file.name):
        return False
    with file.open("rb") as opened:
        head = opened.read(4096)
    return b"\0" in head or "\ufffd" in head.decode(errors="replace")[:-1]
