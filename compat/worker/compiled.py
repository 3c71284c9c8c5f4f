"""Let the ranks of a stack compile each program of our own trainers once in a run, through JAX's own cache."""

from __future__ import annotations

import os
import sys

FOLDER_VARIABLE = "CKPT_COMPAT_COMPILED"
# In JAX 0.4 and 0.5, a cached program that donates its arguments writes into memory that is no longer its own.
FIRST_SOUND_JAX = (0, 10)


def share_compiled_programs() -> None:
    """They are compiled as ever, so no number changes. Never for a user's code, which may set a cache of its own."""
    folder, jax = os.environ.get(FOLDER_VARIABLE), sys.modules.get("jax")
    # Ranks of JAX 0.12 can hang in a collective if they take their program from the cache.
    is_alone = os.environ["WORLD_SIZE"] == "1"
    if folder and jax and is_alone and jax.version.__version_info__ >= FIRST_SOUND_JAX:
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
