"""A run's temporary folders, and the removal of those that a killed run left."""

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
    """Generated checkpoints are many small files, which a disk spends a quarter of the run on. TMPDIR overrules."""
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
    """A lock ends with its process, however that ends."""
    for folder in place.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / MARK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
