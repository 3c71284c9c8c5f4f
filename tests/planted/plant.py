"""Stands in for a stack's Python: it wraps the real library's save and load in a fault, then runs what it was given.

The fault's name is read from a file at each call, so that one worker serves them all.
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

faults = importlib.import_module("jax_faults" if importlib.util.find_spec("jax") else "torch_faults")
faults.install(lambda: Path(os.environ["FAULT_FILE"]).read_text())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
