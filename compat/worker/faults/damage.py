"""Damage one file of a checkpoint, and put a job's folder back as it was."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from .points import NAME_PART, Point


def names_under(directory: Path) -> list[str]:
    """Return the folder's files and links. The smallest comes first, since their names may be random."""
    found = [path for path in directory.rglob("*") if path.is_symlink() or path.is_file()]
    return [name for _, name in sorted((path.lstat().st_size, str(path.relative_to(directory))) for path in found)]


def name_at(directory: Path, point: Point) -> str:
    fitting = [name for name in names_under(directory) if point.fits(name)]
    return fitting[min(point.nth, len(fitting)) - 1]


def counterpart(name: str, directory: Path, later: Path) -> Path | None:
    """Return the same file of the next step, if that differs. `later` is the folder with that step saved too."""

    def outline(text: str) -> str:
        return re.sub(r"[0-9a-f]{16,}|\d+", "#", text)

    def distance(other: str) -> tuple[int, int]:
        parts = zip(re.findall(NAME_PART, name), re.findall(NAME_PART, other))
        return sum(a != b for a, b in parts), abs((later / other).lstat().st_size - (directory / name).stat().st_size)

    def differs(other: str) -> bool:
        return (later / other).is_file() and (later / other).read_bytes() != (directory / name).read_bytes()

    if differs(name):
        return later / name
    new = [each for each in names_under(later) if outline(each) == outline(name) and not (directory / each).exists()]
    nearest = min(new, key=distance, default=None)
    return later / nearest if nearest and differs(nearest) else None


def damage_file(directory: Path, point: Point, later: Path) -> None:
    name = name_at(directory, point)
    file = directory / name
    if point.how == "remove":
        file.unlink()
        return
    file.chmod(file.stat().st_mode | 0o200)
    if point.how == "swap":
        shutil.copyfile(counterpart(name, directory, later) or later / name, file)
    elif point.how in ("empty", "cut"):
        os.truncate(file, point.offset)
    else:
        with file.open("r+b", buffering=0) as opened:
            old = os.pread(opened.fileno(), point.length, point.offset)
            os.pwrite(opened.fileno(), bytes([old[0] ^ 1]) if point.how == "flip" else bytes(len(old)), point.offset)


def copy_job(source: Path, target: Path) -> None:
    """Copy with `cp`, which unlike `copytree` keeps hard links. Through them a later save can harm an earlier one."""
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(["cp", "-a", source, target], stderr=subprocess.PIPE, text=True, errors="replace")
    if done.returncode:
        raise OSError(done.stderr.strip())
