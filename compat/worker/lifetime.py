"""Make a forked rank begin and end as a program of its own would."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import sys
import tempfile
import threading
from pathlib import Path
from types import ModuleType


def forget_the_parent() -> None:
    """A new process seeds its generators from the system. Python's `random` does that after a fork by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    tempfile.tempdir = None


def finish_as_at_exit(own_folder: Path) -> None:
    """What Python does at exit, any of which can still write a file. To save time, libraries are not torn down."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and file.startswith(f"{own_folder}/") and "-packages/" not in file and not name.startswith(__package__):
            del sys.modules[name]
    del module
    gc.collect()
    # Files that were left open. The newest come first, since a wrapper is made after the file under it.
    for each in reversed(gc.get_objects()):
        if issubclass(type(each), io.IOBase):
            with contextlib.suppress(OSError, ValueError):
                each.flush()
