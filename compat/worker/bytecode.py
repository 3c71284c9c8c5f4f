"""Let the stacks that we built keep their bytecode. A layer lies beside its base, so one folder holds both."""

import _imp
import contextlib
import hashlib
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

# If a folder of this name lies beside the environments, they share the bytecode of the files that they have in common.
SHARED = "bytecode"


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
    if Path(folder, SHARED).is_dir():
        _compile_each_text_once(folder, Path(folder, SHARED))


def _compile_each_text_once(folder: str, shared: Path) -> None:
    """Look bytecode up by the text of its source, since most files stay the same from one release to the next."""
    compile_source = SourceFileLoader.source_to_code

    def look_up(loader: SourceFileLoader, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        if not str(path).startswith(folder + os.sep):
            return compile_source(loader, data, path, *more, **options)
        file = shared / f"{hashlib.sha256(data).hexdigest()[:32]}.{sys.implementation.cache_tag}-{sys.flags.optimize}"
        with contextlib.suppress(OSError):
            _imp._fix_co_filename(code := marshal.loads(file.read_bytes()), path)  # type: ignore[attr-defined]
            return code
        code = compile_source(loader, data, path, *more, **options)
        with contextlib.suppress(OSError):
            (partial := shared / f".{os.getpid()}").write_bytes(marshal.dumps(code))
            partial.rename(file)
        return code

    SourceFileLoader.source_to_code = look_up  # type: ignore[assignment,method-assign]
