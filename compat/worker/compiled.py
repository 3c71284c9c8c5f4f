"""Let the ranks of a stack compile each program of our own trainers once in a run, through JAX's own cache."""

from __future__ import annotations

import os
import sys

FOLDER_VARIABLE = "CKPT_COMPAT_COMPILED"


def share_compiled_programs() -> None:
    """They are compiled as ever, so no number changes. Never for a user's code, which may set a cache of its own."""
    # Ranks of JAX 0.12 can hang in a collective if they take their program from the cache.
    is_alone = os.environ["WORLD_SIZE"] == "1"
    if is_alone and (folder := os.environ.get(FOLDER_VARIABLE)) and (jax := sys.modules.get("jax")):
        settings = {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0}
        if settings.keys() <= jax.config.values.keys():
            for name, value in settings.items():
                jax.config.update(name, value)
