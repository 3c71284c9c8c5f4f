"""Stand in for a stack's Python: wrap the real library's save and load in a bug, then run the given script.

The bug's name is read from a file at each call, so that one worker serves them all.
"""

import importlib
import importlib.util
import os
import runpy
import sys
from pathlib import Path

if sys.argv[1] == "-c":
    exec(sys.argv[2])
    sys.exit()

bugs = importlib.import_module("jax_bugs" if importlib.util.find_spec("jax") else "torch_bugs")
bugs.install(lambda: Path(os.environ["BUG_FILE"]).read_text())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
