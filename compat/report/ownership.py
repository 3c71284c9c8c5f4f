"""Tell the files that we wrote from the user's, which are never replaced or deleted."""

import re
from collections.abc import Callable
from pathlib import Path

from compat.model.errors import UsageError
from compat.model.evidence import read_evidence
from compat.model.files import read_json
from compat.model.ids import id_of
from compat.model.results import read_results
from compat.model.sweep import read_sweep
from compat.planning.plan import Plan

STAMP = re.compile(rb"<!-- written by ckpt-compat (\w+) -->\n")
# The first release put no stamp on its documents. This is how each of them began.
UNSTAMPED = {
    "index.html": "<!doctype html>.{0,500}<title>Will my checkpoint load\\? · ckpt-compat</title>.*</html>",
    "grid.svg": "<svg [^>]*>\n<title>What each change of stack breaks\\..*</svg>",
    "summary.md": "# ckpt-compat\n\n\\| save ↓ load → \\|[^\n]*(\n(\\| |The worst that|## |- )[^\n]*|\n)*",
    "junit.xml": '<testsuites name="ckpt-compat"( />|>.*</testsuites>)',
}


def stamped(document: str) -> str:
    """The stamp is a comment in HTML, XML and Markdown alike. It holds a hash, so that an edit shows."""
    body = f"{document.rstrip()}\n\n"
    return f"{body}<!-- written by ckpt-compat {id_of(body)} -->\n"


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise not_ours(path)


def not_ours(path: Path) -> UsageError:
    return UsageError(f"{path} is not as ckpt-compat wrote it, so it is not replaced; move it, or give another --out")


def is_document(path: Path) -> bool:
    data = path.read_bytes().replace(b"\r\n", b"\n")  # as git may check it out
    if stamp := STAMP.search(data, max(0, data.rfind(b"<!-- written by"))):
        return stamp.end() == len(data) and stamp[1].decode() == id_of(data[: stamp.start()])
    return path.name in UNSTAMPED and re.fullmatch(UNSTAMPED[path.name].encode(), data.strip(), re.S) is not None


def is_journal(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb'\n*(\["[\w ]+",\{"verdict"|\Z)', file.read(400)) is not None


def is_results(path: Path) -> bool:
    return _opens(lambda: read_results(path))


def is_evidence(path: Path) -> bool:
    return _opens(lambda: read_evidence(path))


def is_plan(path: Path) -> bool:
    return _opens(lambda: read_json(path, Plan))


def is_sweep(path: Path) -> bool:
    return _opens(lambda: read_sweep(path))


def _opens(read: Callable[[], object]) -> bool:
    try:
        read()
    except UsageError:
        return False
    return True
