"""The lines of a requirements file, with those of the files that it includes."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from compat.model.files import read_text

LIST_HEADING = re.compile(r"Package +Version|-+ +-+")  # of `pip list`


def lines_of(path: Path, split: bool = True) -> Iterator[str]:
    return flattened(_own_lines(path), path, {path.resolve()}, split)


def _own_lines(path: Path) -> list[str]:
    return re.sub(r"\\\n", " ", read_text(path)).splitlines()


def flattened(lines: Iterable[str], path: Path, seen: set[Path], split: bool = True) -> Iterator[str]:
    """With `split`, each option gets a line of its own. pip takes several on one line, and uv misreads that."""
    whole = filter(None, (re.sub(r"(^|\s)#.*", "", raw).strip() for raw in lines))
    for line in (part for each in whole for part in (_options_in(each) if split else [each])):
        included = re.fullmatch(r"(-r|--requirement|-c|--constraint)[ =]*(.+)", line)
        if not included or not (file := (path.parent / included[2]).resolve()).is_file():
            yield line
        elif included[1] in ("-c", "--constraint"):
            yield f"-c {file}"
        elif file not in seen:
            seen.add(file)
            yield from flattened(_own_lines(file), file, seen, split)


def _options_in(line: str) -> list[str]:
    return re.split(r"\s+(?=--[a-z]|-[ifrc])", line) if re.match(r"-(?!e|-editable)", line) else [line]


def with_constraints(lines: Iterable[str]) -> list[str]:
    """Add the lines of the constraints files that these name, since their options hold too."""
    found = list(lines)
    for line in found:  # it grows, as one such file can name another
        if line.startswith("-c ") and (file := Path(line[3:])).is_file():
            found += [each for each in lines_of(file) if each not in found]
    return found


def values_of(option: str, lines: Iterable[str]) -> list[str]:
    """Return what these lines give for an option, whose spellings are a pattern such as `-f|--find-links`."""
    matches = (re.fullmatch(rf"(?:{option})[\s=]*[\"']?(.+?)[\"']?", line) for line in lines)
    return [match[1] for match in matches if match]


def with_operator(line: str) -> str:
    """Read `torch 2.6`, as people type it and `pip list` prints it, as `torch==2.6`."""
    return re.sub(r"^([A-Za-z\d][\w.-]*(?:\[[\w, -]*\])?)\s+(?=\d[\w.+*!]*\s*(;|$))", r"\1==", line)


def as_requirements(lines: Iterable[str]) -> list[str]:
    return [with_operator(line) for line in lines if not LIST_HEADING.fullmatch(line)]
