"""List and verify a checkpoint's files in the ways that need no knowledge of their format."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compat.model.errors import UsageError

# A desktop or a version control system leaves these anywhere.
STRAY = re.compile(
    r"(?is)\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini|\.directory|.*:Zone\.Identifier|\.Trash.*|\.nfs[0-9a-f]+"
    r"|\.git(attributes|ignore)?|\.cache|\.ipynb_checkpoints|.*_\$folder\$"
)
# These files hold no arrays, whatever else they are needed for.
NO_ARRAYS = re.compile(
    r"(?is).*\.(txt|log|out|err|md|html?|py|sh|jsonl?|ya?ml|toml|gin|[ct]sv|png|jpe?g|gif|svg|pdf|mp4|wav)"
    r"|events\.out\.tfevents.*"
)
# These hold no state either: tokenizers, which training does not change, and more of what runs leave behind.
NO_STATE = re.compile(
    r"(?is).*(token|spiece|sentencepiece|spm|vocab).*\.model|.*\.(spm|tiktoken|pyc|webp|mp3|wandb|swp)"
)
LOG = re.compile(r"(?is).*\.(log|out|err|md|png|jpe?g|gif|svg|pdf|mp4|wav)|events\.out\.tfevents.*")
LOG_FOLDERS = ("wandb", "mlruns", "node_modules", "__pycache__")
LFS_POINTER = b"version https://git-lfs"
WEB_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<!doctype html|<html|<head|<\?xml[^>]*>\s*<error)")
TEXT = (".html", ".htm", ".xml", ".md", ".txt", ".log", ".jinja", ".svg")
CHECKSUMS = "SHA256SUMS"
CHECKSUM_LINE = re.compile(rb"([0-9a-fA-F]{64}) [ *](.+)")


class DamageError(UsageError):
    """The files themselves show that they are not whole."""


def visible_children(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not STRAY.fullmatch(child.name))


def files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not STRAY.fullmatch(name))
        yield from (Path(parent, name) for name in sorted(names) if not STRAY.fullmatch(name))
        yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))


def is_foreign_folder(folder: Path) -> bool:
    """Return whether a folder is a logger's, or a Python environment, whose .pth files are not torch's."""
    return folder.name in LOG_FOLDERS or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def is_log(path: Path) -> bool:
    """Return whether it is a log, a picture, a README or a logger's folder, none of which a resume reads."""
    return is_foreign_folder(path) if path.is_dir() else bool(LOG.fullmatch(path.name))


def last_name(path: Path) -> str:
    """Return the last name of a path, also if it ends in `.` or `..`."""
    return path.resolve().name if path.name in ("", "..") else path.name


def may_hold_state(file: Path) -> bool:
    """Return whether a file in no format of ours may be a trainer's state: it is neither text nor of a known kind."""
    if NO_ARRAYS.fullmatch(file.name) or NO_STATE.fullmatch(file.name):
        return False
    head = first_bytes(file, 4096)
    return b"\0" in head or "\ufffd" in head.decode(errors="replace")[:-1]


def first_bytes(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def refuse_stand_in(path: Path) -> None:
    """Raise if the file is what a failed download leaves in place of one."""
    if not path.exists():
        raise DamageError(f"{path} is a link to {path.readlink()}, which is missing")
    head = first_bytes(path, 256)
    if head.startswith(LFS_POINTER):
        raise DamageError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
    if WEB_PAGE.match(head) and path.suffix not in TEXT:
        raise DamageError(f"{path} is an HTML error page, not the data; download it again")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{path} is truncated or damaged: it is not whole JSON") from error


def read_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if the file is not there."""
    found = read_json(path) if path.is_file() else {}
    if not isinstance(found, dict):
        raise DamageError(f"{path} is damaged: it is not a JSON object")
    return found


def require_size(path: Path, needed: int, by: str) -> None:
    if not path.is_file():
        raise DamageError(f"{path} is missing, and {by} needs it")
    if (size := path.stat().st_size) < needed:
        raise DamageError(f"{path} is truncated: it has {size:,} bytes, and {by} needs {needed:,}")


def canonical_json(value: Any) -> str:
    """Return a value as text to compare. NaN is like NaN, 1 is not like 1.0, and the order of keys does not count."""
    return json.dumps(value, sort_keys=True)


def listed_checksums(file: Path) -> dict[Path, str]:
    """Return what a list in the form of `sha256sum` says of the files in its own folder."""
    lines = [line for line in file.read_bytes().splitlines() if line.strip() and not line.startswith(b"#")]
    matches = [match for line in lines if (match := CHECKSUM_LINE.fullmatch(line)) and b"\0" not in line]
    if not lines or len(matches) < len(lines):
        raise DamageError(f"{file} is damaged: each of its lines must be a SHA-256 and a file's name")
    names = {Path(os.path.normpath(os.fsdecode(match[2]))): match[1].decode().lower() for match in matches}
    return {file.parent / name: names[name] for name in names if not name.is_absolute() and ".." not in name.parts}


def checksum_mismatches(checksums: dict[Path, str]) -> Iterator[str]:
    for path in filter(Path.is_file, checksums):
        if _checksum(path) != checksums[path]:
            yield f"{path} is damaged: its checksum is not the one that {CHECKSUMS} lists"


def write_checksums(listing: Path) -> None:
    """List every file in the folder of `listing`."""
    paths = sorted(filter(Path.is_file, listing.parent.rglob("*")))
    listing.write_text("".join(f"{_checksum(path)}  {path.relative_to(listing.parent)}\n" for path in paths))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
