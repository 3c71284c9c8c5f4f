"""The lines of a requirements file, and a way to store them without the passwords in their URLs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from compat.model.files import read_text

# `user:password` or a token, before a host. One that uv takes from a variable is no secret.
LOGIN = re.compile(r"(https?://)[^\s/$]+(@[^\s/@\"']+)")


def lines_of(path: Path) -> Iterator[str]:
    """Of a requirements file, with those of the files that it includes in their place."""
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


def without_logins(lines: Sequence[str], path: Path) -> tuple[str, ...]:
    """The lines go into plan.json, which people pass on."""
    masks = {login: mask for mask, login in _logins(path).items()}
    return tuple(LOGIN.sub(lambda match: masks.get(match[0], match[0]), line) for line in lines)


def with_logins(text: str, path: Path | None) -> str:
    """They are read from the user's file again."""
    logins = _logins(path) if path and LOGIN.search(text) and path.is_file() else {}
    return LOGIN.sub(lambda match: logins.get(match[0], match[0]), text)


def _logins(path: Path) -> dict[str, str]:
    found = {match[0]: match for line in lines_of(path) for match in LOGIN.finditer(line)}
    return {f"{match[1]}login-{number}{match[2]}": match[0] for number, match in enumerate(found.values(), 1)}
