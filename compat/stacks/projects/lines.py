"""The lines of a requirements file, with those of the files that it includes."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from compat.model.files import read_text

LIST_HEADING = re.compile(r"Package +Version|-+ +-+")  # of `pip list`


def lines_of(path: Path) -> Iterator[str]:
    return flattened(_own_lines(path), path, {path.resolve()})


def _own_lines(path: Path) -> list[str]:
    return re.sub(r"\\\n", " ", read_text(path)).splitlines()


def flattened(lines: Iterable[str], path: Path, seen: set[Path]) -> Iterator[str]:
    for line in filter(None, (re.sub(r"(^|\s)#.*", "", raw).strip() for raw in lines)):
        included = re.fullmatch(r"(-r|--requirement|-c|--constraint)[ =]*(.+)", line)
        if not included or not (file := (path.parent / included[2]).resolve()).is_file():
            yield line
        elif included[1] in ("-c", "--constraint"):
            yield f"-c {file}"
        elif file not in seen:
            seen.add(file)
            yield from flattened(_own_lines(file), file, seen)


def with_operator(line: str) -> str:
    """Read `torch 2.6`, as people type it and `pip list` prints it, as `torch==2.6`."""
    return re.sub(r"^([A-Za-z\d][\w.-]*(?:\[[\w, -]*\])?)\s+(?=\d[\w.+*!]*\s*(;|$))", r"\1==", line)


def as_requirements(lines: Iterable[str]) -> list[str]:
    return [with_operator(line) for line in lines if not LIST_HEADING.fullmatch(line)]
