"""Make a forked rank begin and end as a program of its own would."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType


def forget_the_parent() -> None:
    """A new process seeds its generators from the system. Python's `random` does that after a fork by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    tempfile.tempdir = None


def finish_as_at_exit(own_folders: Sequence[Path]) -> None:
    """What Python does at exit, any of which can still write a file. To save time, libraries are not torn down."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    own = tuple(f"{folder}/" for folder in own_folders)
    # Held, because the collector could close a file before the wrapper that still has data for it.
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and file.startswith(own) and "-packages/" not in file and not name.startswith(__package__):
            del sys.modules[name]
    del module
    gc.collect()
    for each in sorted(files, key=_depth):
        with contextlib.suppress(Exception):  # as at exit
            each.close()


def _depth(file: io.IOBase) -> int:
    """Text lies over compression, that over a buffer, and that over the raw file."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, (io.BufferedWriter, io.BufferedRandom)):
        return 2
    return 3 if isinstance(file, io.FileIO) else 1
