"""Let the stacks that we built keep their bytecode. A layer lies beside its base, so one folder holds both."""

import os
import sys
from importlib.machinery import SourceFileLoader
from typing import Any


def cache_bytecode_within(folder: str) -> None:
    """Cache the bytecode of the modules in `folder` as they are first imported, and of no others.

    Compiling a whole environment takes longer than installing it. Python itself caches everywhere or nowhere, and
    nothing may be written beside a user's files.
    """
    write = SourceFileLoader.set_data

    def write_if_within(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if path.startswith(folder + os.sep):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = write_if_within  # type: ignore[assignment,method-assign]
    sys.dont_write_bytecode = False
