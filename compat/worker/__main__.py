"""Start a worker: `python __main__.py server|rank FILE_DESCRIPTOR`.

The package is loaded under a private name, so that a scenario can have its own module called `compat`.
"""

import importlib.util
import os
import socket
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("_ckpt_compat_worker", here / "__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    role, descriptor = sys.argv[1:]
    del sys.argv[1:]
    if os.environ.pop("CKPT_COMPAT_CACHE_BYTECODE", None):
        importlib.import_module(f"{spec.name}.bytecode").cache_bytecode_within(str(Path(sys.prefix).parent))
    importlib.import_module(f"{spec.name}.{role}").serve(socket.socket(fileno=int(descriptor)))
