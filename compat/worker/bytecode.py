"""Compile an environment's modules as they are first imported. Compiling all of them takes longer than installing."""

from __future__ import annotations

import os
import sys
from importlib.machinery import SourceFileLoader
from typing import Any


def cache_within(folder: str) -> None:
    """Python caches bytecode everywhere or nowhere, and nothing may be written beside a user's files."""
    write = SourceFileLoader.set_data

    def write_if_within(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if path.startswith(folder + os.sep):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = write_if_within  # type: ignore[assignment,method-assign]
    sys.dont_write_bytecode = False
