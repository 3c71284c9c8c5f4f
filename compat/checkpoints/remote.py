"""Copy a checkpoint at a URL into the temporary folder. Only the step that will be read is fetched."""

import contextlib
import importlib
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from compat.checkpoints.files import DamageError, is_foreign_folder, visible_children
from compat.checkpoints.formats.orbax import is_tree
from compat.checkpoints.inventory import Inventory, take_inventory
from compat.checkpoints.steps import MARKERS, FolderRole, choose_step, role_of
from compat.model.errors import CompatError, UsageError
from compat.model.wording import count_of
from compat.processes.folders import scratch_folder

URL = re.compile(r"([A-Za-z][\w+]*)://.*", re.S)
# Each scheme has a package that reads it, and an extra of ours that installs that.
SCHEMES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gs"), "gcs": ("gcsfs", "gs")}


@dataclass(frozen=True)
class Location:
    """The user gave this path or URL, and its files are at `path` on this machine."""

    given: str
    path: Path

    @property
    def is_remote(self) -> bool:
        return bool(URL.fullmatch(self.given))

    def inventory(self, deep: bool = True, as_step: bool = False) -> Inventory:
        return take_inventory(self.path, deep, _needs_commit(self.given), as_step)

    def with_url(self, text: str) -> str:
        """Return a text with the URL in place of the copy's path."""
        return text.replace(str(self.path), self.given.rstrip("/")) if self.is_remote else text


@contextlib.contextmanager
def open_checkpoint(given: str, say: Callable[[str], None]) -> Iterator[Location]:
    """Yield a path as it is, or a temporary copy of what lies at a URL."""
    if not (url := URL.fullmatch(given)):
        if not (path := Path(given)).exists():
            raise UsageError(f"{given} does not exist")
        yield Location(given, path)
        return
    with scratch_folder() as folder:
        source = Location(given, folder / "fetched" / (PurePosixPath(given).name.strip(".") or "checkpoint"))
        try:
            _download(_file_system(url[1].lower()), source, say)
            yield source
        except CompatError as error:
            raise type(error)(source.with_url(str(error))) from error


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


def _download(files: Any, source: Location, say: Callable[[str], None]) -> None:
    """Fetch the chosen step. Empty files stand for all at first, since the choice goes by little more than names."""

    def request(call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:  # each cloud's client has errors of its own
            raise UsageError(f"cannot read {source.given}: {type(error).__name__}: {error}") from error

    def get(paths: list[Path]) -> None:
        for path in paths:  # one at a time, since `get` would take a name with [ or * for a pattern
            request(lambda: files.get_file(objects[path]["name"], str(path)))  # noqa: B023

    root = source.given.partition("://")[2].rstrip("/")
    objects = {}
    for name, info in request(lambda: files.find(root, detail=True)).items():
        within = PurePosixPath(name).relative_to(root)
        if ".." in within.parts:
            raise UsageError(f"{source.given} holds an object with .. in its name: {within}")
        if info["type"] == "file" and not name.endswith("/"):
            objects[source.path / within] = info
    if not objects:
        request(lambda: files.ls(root.partition("/")[0]))  # `find` keeps quiet about a refusal
        raise UsageError(f"{source.given} does not exist")
    folders = {parent for path in objects for parent in path.parents}
    objects = {path: info for path, info in objects.items() if path not in folders}  # some tools mark a folder so
    for path in objects:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    get([path for path in objects if path.name in MARKERS])
    others = _passed_over(source.path, role_of(source.path), _needs_commit(source.given))
    passed_over = set(others) if source.path.is_dir() else set()
    wanted = [path for path in objects if path.name not in MARKERS and passed_over.isdisjoint([path, *path.parents])]
    size, free = sum(objects[path]["size"] for path in wanted), shutil.disk_usage(source.path).free
    if size > free:
        raise UsageError(f"{source.given} needs {size:,} bytes, and the temporary folder has {free:,}; set TMPDIR")
    say(f"Fetching {count_of(len(wanted), 'file')}, {size / 1e6:,.0f} MB")
    get(wanted)


def _passed_over(folder: Path, role: FolderRole, needs_commit: bool) -> Iterator[Path]:
    children = visible_children(folder)
    with contextlib.suppress(DamageError):  # the inventory will meet it too
        if is_tree(folder):  # its leaves may be numbered as steps are
            return
        choice = choose_step(folder, children, role, needs_commit)
        yield from choice.passed_over
        for child in children:
            if child.is_dir() and child not in choice.passed_over and not is_foreign_folder(child):
                yield from _passed_over(child, choice.role_of(child, role), needs_commit)
