"""A list of checksums beside a checkpoint, as `sha256sum` writes it. Few formats have any of their own."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from compat.checkpoints.identified import DamageError

CHECKSUMS = "SHA256SUMS"
LINE = re.compile(rb"([0-9a-fA-F]{64}) [ *](.+)")


def listed_checksums(file: Path) -> dict[Path, str]:
    """Only of what lies in its own folder."""
    lines = [line for line in file.read_bytes().splitlines() if line.strip() and not line.startswith(b"#")]
    matches = [match for line in lines if (match := LINE.fullmatch(line)) and b"\0" not in line]
    if not lines or len(matches) < len(lines):
        raise DamageError(f"{file} is damaged: each of its lines must be a SHA-256 and a file's name")
    names = {Path(os.path.normpath(os.fsdecode(match[2]))): match[1].decode().lower() for match in matches}
    return {file.parent / name: names[name] for name in names if not name.is_absolute() and ".." not in name.parts}


def mismatches(checksums: dict[Path, str]) -> Iterator[str]:
    for path in filter(Path.is_file, checksums):
        if _checksum(path) != checksums[path]:
            yield f"{path} is damaged: its checksum is not the one that {CHECKSUMS} lists"


def write_checksums(listing: Path) -> None:
    """List every file in the folder of `listing`."""
    lines = []
    for path in sorted(filter(Path.is_file, listing.parent.rglob("*"))):
        lines.append(f"{_checksum(path)}  {path.relative_to(listing.parent)}\n")
    listing.write_text("".join(lines))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
