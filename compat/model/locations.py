"""Where the shipped matrix and answers, the worker's source and the cache are."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).parents[1]
WORKER = PACKAGE / "worker"
# A wheel carries matrix/ inside the package; a checkout has it at the top.
MATRIX = PACKAGE / "matrix" if (PACKAGE / "matrix").is_dir() else PACKAGE.parent / "matrix"
# The same goes for the two files of reports/ that `ask` reads.
PUBLISHED = MATRIX.with_name("reports")


def cache_directory() -> Path:
    chosen = os.environ.get("CKPT_COMPAT_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("ckpt-compat")
