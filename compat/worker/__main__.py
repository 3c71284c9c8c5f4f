"""Start a worker: `python __main__.py server|rank FILE_DESCRIPTOR`.

The package is loaded under a private name, so that a scenario can have its own module called `compat`.
"""

import importlib.util
import os
import socket
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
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


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("_ckpt_compat_worker", here / "__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    role, descriptor = sys.argv[1:]
    del sys.argv[1:]
    if os.environ.pop("CKPT_COMPAT_CACHE_BYTECODE", None):
        cache_bytecode_within(str(Path(sys.prefix).parent))  # a layer lies beside its base
    importlib.import_module(f"{spec.name}.{role}").serve(socket.socket(fileno=int(descriptor)))
