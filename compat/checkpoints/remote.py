"""A checkpoint at a URL, as a copy in the temporary folder. Only the step that will be read is fetched."""

import contextlib
import importlib
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from compat.checkpoints.identified import DamageError
from compat.checkpoints.inventory import Inventory, take_inventory
from compat.checkpoints.names import is_someone_elses, visible
from compat.checkpoints.orbax_files import is_tree
from compat.checkpoints.series import Within, place_of
from compat.checkpoints.steps import MARKERS, choose_step
from compat.model.errors import CompatError, UsageError
from compat.model.wording import count_of

URL = re.compile(r"([A-Za-z][\w+]*)://.*", re.S)
# The package that reads each, and our extra that installs it.
SCHEMES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gs"), "gcs": ("gcsfs", "gs")}


@dataclass(frozen=True)
class Source:
    """What the user gave, and where its files are on this machine."""

    given: str
    path: Path

    @property
    def is_remote(self) -> bool:
        return bool(URL.fullmatch(self.given))

    def inventory(self, deep: bool = True, as_step: bool = False) -> Inventory:
        return take_inventory(self.path, deep, _needs_commit(self.given), as_step)

    def told(self, text: str) -> str:
        """With the URL in place of the copy's path."""
        return text.replace(str(self.path), self.given.rstrip("/")) if self.is_remote else text


@contextlib.contextmanager
def fetched(given: str, folder: Path, say: Callable[[str], None]) -> Iterator[Source]:
    """`folder` is the place for a copy."""
    if not (url := URL.fullmatch(given)):
        if not (path := Path(given)).exists():
            raise UsageError(f"{given} does not exist")
        yield Source(given, path)
        return
    source = Source(given, folder / (PurePosixPath(given).name.strip(".") or "checkpoint"))
    try:
        _download(_file_system(url[1].lower()), source, say)
        yield source
    except CompatError as error:
        raise type(error)(source.told(str(error))) from error


def _needs_commit(given: str) -> bool:
    return given.lower().startswith(("gs://", "gcs://"))


def _file_system(scheme: str) -> Any:
    if scheme not in SCHEMES:
        raise UsageError(f"{scheme}:// is not read; give a path, or an s3:// or gs:// URL")
    package, extra = SCHEMES[scheme]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise UsageError(f"{scheme}:// needs {package}: pip install 'ckpt-compat[{extra}]'") from error
    return importlib.import_module("fsspec").filesystem(scheme)


def _download(files: Any, source: Source, say: Callable[[str], None]) -> None:
    """Empty files stand for all at first, since the choice of the step goes by little more than names."""

    def asked(call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:  # each cloud's client has errors of its own
            raise UsageError(f"cannot read {source.given}: {type(error).__name__}: {error}") from error

    def get(paths: list[Path]) -> None:
        for path in paths:  # one at a time, since `get` would take a name with [ or * for a pattern
            asked(lambda: files.get_file(objects[path]["name"], str(path)))  # noqa: B023

    root = source.given.partition("://")[2].rstrip("/")
    objects = {}
    for name, info in asked(lambda: files.find(root, detail=True)).items():
        within = PurePosixPath(name).relative_to(root)
        if ".." in within.parts:
            raise UsageError(f"{source.given} holds an object with .. in its name: {within}")
        if info["type"] == "file" and not name.endswith("/"):
            objects[source.path / within] = info
    if not objects:
        asked(lambda: files.ls(root.partition("/")[0]))  # `find` keeps quiet about a refusal
        raise UsageError(f"{source.given} does not exist")
    folders = {parent for path in objects for parent in path.parents}
    objects = {path: info for path, info in objects.items() if path not in folders}  # some tools mark a folder so
    for path in objects:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    get([path for path in objects if path.name in MARKERS])
    others = _passed_over(source.path, place_of(source.path), _needs_commit(source.given))
    passed_over = set(others) if source.path.is_dir() else set()
    wanted = [path for path in objects if path.name not in MARKERS and passed_over.isdisjoint([path, *path.parents])]
    size, free = sum(objects[path]["size"] for path in wanted), shutil.disk_usage(source.path).free
    if size > free:
        raise UsageError(f"{source.given} needs {size:,} bytes, and the temporary folder has {free:,}; set TMPDIR")
    say(f"Fetching {count_of(len(wanted), 'file')}, {size / 1e6:,.0f} MB")
    get(wanted)


def _passed_over(folder: Path, within: Within, needs_commit: bool) -> Iterator[Path]:
    children = visible(folder)
    with contextlib.suppress(DamageError):  # the inventory will meet it too
        if is_tree(folder):  # its leaves may be numbered as steps are
            return
        choice = choose_step(folder, children, within, needs_commit)
        yield from choice.passed_over
        for child in children:
            if child.is_dir() and child not in choice.passed_over and not is_someone_elses(child):
                yield from _passed_over(child, choice.place_of(child, within), needs_commit)
