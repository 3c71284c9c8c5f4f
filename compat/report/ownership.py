"""Tell the files that we wrote from the user's files, which are never replaced or deleted."""

import re
from collections.abc import Callable
from pathlib import Path

from compat.model.errors import UsageError
from compat.model.files import Frozen, id_of, read_json

STAMP = re.compile(rb"<!-- written by ckpt-compat (\w+) -->\n")


def add_stamp(document: str) -> str:
    """Append a hash that shows any later edit, as a comment that is valid in HTML, XML, Markdown and scripts."""
    body = f"{document.rstrip()}\n\n"
    return f"{body}<!-- written by ckpt-compat {id_of(body)} -->\n"


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise not_ours_error(path)


def check_json(path: Path, model: type[Frozen]) -> None:
    """Refuse to replace a file that does not open in this format."""
    check_replaceable(path, lambda _: opens_as(path, model))


def not_ours_error(path: Path) -> UsageError:
    return UsageError(f"{path} is not as ckpt-compat wrote it, so it is not replaced; move it, or give another --out")


def is_document(path: Path) -> bool:
    data = path.read_bytes().replace(b"\r\n", b"\n")  # git may have changed the line endings
    stamp = STAMP.fullmatch(data, max(0, data.rfind(b"<!-- written by")))
    return stamp is not None and stamp[1].decode() == id_of(data[: stamp.start()])


def opens_as(path: Path, model: type[Frozen]) -> bool:
    try:
        read_json(path, model)
    except UsageError:
        return False
    return True
