"""Follow the folder that a trainer saves into: tell a save from a log, wait until it is whole, and copy it."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from compat.checkpoints.files import LOG, LOG_FOLDERS, NO_ARRAYS, NO_STATE
from compat.checkpoints.inventory import take_inventory
from compat.checkpoints.steps import UNRENAMED
from compat.model.errors import UsageError

# This maps each file's path within the folder to its size, the time of its last change and its inode.
Listing = Mapping[Path, tuple[int, int, int]]
LOG_NAME = re.compile(
    r"(?i)(train(ing)?[-_]|val[-_]|eval[-_]|test[-_]|all[-_])?"
    r"(log|loss|losse|metric|history|stat|sample|prediction|result|progress|profile|trace|curve)s?([-_]?\d+)?(\.\w+)*"
    r"|.*\.(db|sqlite3?)(-\w+)?|.*\.(lock|pid|csv|tsv|jsonl)"
)
JSON_CHECKPOINT = re.compile(r"(?i).*(checkpoint|ckpt|weights)[^/]*\.json")
LAST = re.compile(r"(?i)last|latest")
SMALLEST_SAVE = 0.1  # as a share of the trained weights
# A file that is open or has a temporary name belongs to no save once nothing has changed for this long.
QUIET_SECONDS = 3.0
LINKED_FROM_BYTES = 1 << 20


def is_log(path: Path) -> bool:
    """Return whether a path within the folder is a log. An Orbax step has a folder called `metrics`, too."""
    return bool(LOG.fullmatch(path.name) or LOG_NAME.fullmatch(path.name)) or not set(LOG_FOLDERS).isdisjoint(
        path.parts
    )


def may_be_state(path: Path) -> bool:
    is_text = NO_ARRAYS.fullmatch(path.name) or NO_STATE.fullmatch(path.name)
    return not is_log(path) and (not is_text or bool(JSON_CHECKPOINT.fullmatch(path.name)))


@dataclass(frozen=True)
class Copy:
    """This is the whole folder as it was at one moment."""

    path: Path
    listing: Listing


@dataclass(frozen=True)
class Save:
    step: int  # so many steps of its launch came before it
    written: tuple[Path, ...]  # within the folder, without the logs, and the largest first
    copy: Copy | None  # only the saves that are needed are copied
    other_steps: tuple[int, ...] = ()  # work in the background began after these too, so it may be of one of them


def kind_of(path: Path) -> str:
    """Return what the same file of another step is called too, and the best model's file beside it is not."""
    return re.sub(r"[0-9a-f]{16,}|[\d.]+", "", "/".join(path.parts[-2:]))


class SaveFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._marked: Listing = {}  # as the folder was after the last save
        self._seen: Listing = {}
        self._endless: set[Path] = set()
        self._last_copy: Copy | None = None

    def listing(self, keep: Callable[[Path], bool] = lambda _: True) -> Listing:
        found = {}
        for parent, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name not in LOG_FOLDERS]
            for path in filter(keep, (Path(parent, name).relative_to(self.path) for name in names)):
                with contextlib.suppress(FileNotFoundError):
                    status = (self.path / path).lstat()
                    found[path] = status.st_size, status.st_mtime_ns, status.st_ino
        return found

    def mark(self) -> None:
        self._marked, self._seen = self.listing(), self.listing(may_be_state)

    def has_changed(self) -> bool:
        earlier, self._seen = self._seen, self.listing(may_be_state)
        return not self._seen.items() <= earlier.items()

    def wait_until_whole(self, open_files: Callable[[], Collection[Path]]) -> None:
        """Wait while a file that may hold state is open for writing, or has a temporary name."""
        changed, listing = time.monotonic(), self.listing()
        while True:
            held = {path.relative_to(self.path) for path in open_files() if path.is_relative_to(self.path)}
            temporary = {path for path in listing if any(map(UNRENAMED.fullmatch, path.parts))}
            unfinished = {path for path in held if may_be_state(path)} | (temporary - self._marked.keys())
            earlier, listing = listing, self.listing()
            if any(earlier.get(path) != listing.get(path) for path in {*earlier, *listing} if not is_log(path)):
                changed = time.monotonic()
            elif not unfinished - self._endless:
                return
            elif time.monotonic() > changed + QUIET_SECONDS:
                self._endless |= unfinished
            time.sleep(0.01)

    def take_save(self, trained_bytes: int) -> tuple[Path, ...]:
        """Return the files that were written since the last save, if they are enough to be one."""
        listing, self._seen = self.listing(), self.listing(may_be_state)
        written = sorted(path for path in listing if listing[path] != self._marked.get(path) and not is_log(path))
        size = sum(listing[path][0] for path in written if may_be_state(path))
        if not size or size < SMALLEST_SAVE * trained_bytes:
            return ()
        self._marked = listing
        return tuple(sorted(written, key=lambda path: -listing[path][0] * may_be_state(path)))

    def copy_to(self, target: Path) -> Copy:
        """Copy the folder. A large file that an earlier copy holds unchanged is linked."""
        listing, earlier = self.listing(), self._last_copy

        def copy_file(source: str, destination: str) -> None:
            path = Path(source).relative_to(self.path)
            is_large = path in listing and listing[path][0] >= LINKED_FROM_BYTES
            if is_large and earlier and earlier.listing.get(path) == listing[path] and (earlier.path / path).is_file():
                os.link(earlier.path / path, destination)
            elif Path(source).is_file():  # a logger may keep a socket here, or remove a file meanwhile
                with contextlib.suppress(FileNotFoundError):
                    shutil.copy2(source, destination)

        self.path.mkdir(parents=True, exist_ok=True)
        shutil.copytree(self.path, target, symlinks=True, copy_function=copy_file)
        self._last_copy = Copy(target, listing)
        return self._last_copy

    def put_back(self, copy: Copy | None) -> None:
        """Make the folder what the copy holds, or empty."""
        self.path.mkdir(parents=True, exist_ok=True)
        for child in self.path.iterdir():
            shutil.rmtree(child) if child.is_dir() and not child.is_symlink() else child.unlink()
        if copy:
            shutil.copytree(copy.path, self.path, symlinks=True, dirs_exist_ok=True)
        self._endless, self._last_copy = set(), None
        self.mark()


@contextlib.contextmanager
def save_folder(given: Path | None, scratch: Path) -> Iterator[SaveFolder]:
    """Yield a new folder, or the user's if it is absent or empty. That one is left as it was found."""
    if given is None:
        yield SaveFolder(scratch / "run")
        return
    if os.path.lexists(given) and not (given.is_dir() and not any(given.iterdir())):
        raise UsageError(
            f"--dir {given} is not an empty folder. Its contents would be replaced, so move it aside first"
        )
    folder = SaveFolder(given.resolve())
    if Path.cwd().is_relative_to(folder.path):
        raise UsageError(f"--dir {given} is the current folder; have the trainer save into a folder of its own")
    absent = [each for each in (folder.path, *folder.path.parents) if not each.exists()]
    try:
        folder.put_back(None)
    except OSError as error:
        raise UsageError(f"cannot make --dir {given}: {error.strerror}") from error
    try:
        yield folder
    finally:
        folder.put_back(None)
        with contextlib.suppress(OSError):  # the trainer may have put something else beside it
            for each in absent:
                each.rmdir()


def checkpoint_in(copy: Copy, written: Collection[Path]) -> Path:
    """Return the file or folder that a save wrote, within the folder, as `check` would choose it."""
    state = [path for path in written if may_be_state(path) and path in copy.listing]
    steps: list[Path] = []
    items: list[Path] = []
    with contextlib.suppress(UsageError):
        inventory = take_inventory(copy.path, deep=False)
        steps = [step.relative_to(copy.path) for step in inventory.steps]
        items = [item.path.relative_to(copy.path) for item in inventory.items if item.has_arrays]
    steps, items = ([each for each in found if any(p.is_relative_to(each) for p in state)] for found in (steps, items))
    named = [each for each in items or state if LAST.search(each.name)]
    for found in ([step for step in steps if not any(step in other.parents for other in steps)], items, named):
        if len(found) == 1:
            return found[0]
    return Path(os.path.commonpath(state or [Path()]))
