"""Make a run's temporary folders, fill the directory of each step, and remove what a killed run left."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

PREFIX = "ckpt-compat-"
MEMORY, MEMORY_NEEDED = Path("/dev/shm"), 1 << 30
# A lock on a shared file system may not be seen from another machine, so each machine clears up its own.
MARK = f"locked-on-{socket.gethostname()}"


def quick_place() -> Path | None:
    """Return a folder in memory, unless TMPDIR is set. On a disk, the small files of cases take a quarter of a run."""
    usable = "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK)
    return MEMORY if usable and shutil.disk_usage(MEMORY).free >= MEMORY_NEEDED else None


@contextlib.contextmanager
def scratch_folder(place: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=place)).resolve()
    try:
        _remove_abandoned(folder.parent)
        with (folder / "lock").open("w") as lock:
            with contextlib.suppress(OSError):  # where there are no locks, the folder stays unmarked
                fcntl.flock(lock, fcntl.LOCK_EX)
                (folder / "lock").rename(folder / MARK)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(place: Path) -> None:
    """Remove the folders that no run has locked. A lock ends with its process, however that ends."""
    for folder in place.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / MARK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


def make_empty(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)


def copy_exactly(source: Path, directory: Path) -> None:
    """Copy as when a checkpoint is moved to another machine: a link stays the link that it was."""
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(source, directory, symlinks=True)


def copy_whole(source: Path, directory: Path) -> None:
    """Make a copy that stands alone, so that no change to it reaches the original.

    Links within the folder stay links. A single file is put inside the directory.
    """
    if source.is_file():
        make_empty(directory)
        shutil.copy(source, directory)
        return
    source = source.resolve()
    copy_exactly(source, directory)
    for link in list(links_in(directory)):
        original = source / link.relative_to(directory)
        if not original.exists():
            continue
        target = original.resolve()
        if not target.is_relative_to(source) and not source.is_relative_to(target):
            link.unlink()
            (copy_whole if target.is_dir() else shutil.copy2)(target, link)
        elif target.is_relative_to(source) and link.resolve() != directory.resolve() / target.relative_to(source):
            link.unlink()
            link.symlink_to(os.path.relpath(target, original.parent))


def link_files(source: Path, directory: Path) -> None:
    """Make hard links, for a load that changes no file.

    This is several times as fast as copytree with os.link, which copies attributes too.
    """

    def link_tree(folder: str, target: str) -> None:
        os.mkdir(target)  # noqa: PTH102
        with os.scandir(folder) as entries:
            for entry in entries:
                (link_tree if entry.is_dir() else os.link)(entry.path, f"{target}/{entry.name}")

    shutil.rmtree(directory, ignore_errors=True)
    directory.parent.mkdir(exist_ok=True)
    try:
        link_tree(str(source), str(directory))
    except OSError:  # not every file system has hard links
        copy_exactly(source, directory)


def links_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (path for name in (*folders, *files) if (path := Path(parent, name)).is_symlink())
