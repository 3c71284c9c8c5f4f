"""Save step after step for `--fault`: straight into the directory, or into a sealed folder for each step."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import resuming
import sealing

# Orbax keeps arrays under 1 KB in its metadata, the only part that has checksums, so ours must be larger.
# This takes effect only if this module is imported before the trainer.
resuming.WIDTH = 96
IS_FIRST, IS_ALONE = os.environ["RANK"] == "0", os.environ["WORLD_SIZE"] == "1"


@contextlib.contextmanager
def saving_into(directory: Path, step: int, sealed: bool) -> Iterator[Path]:
    if not sealed:
        yield directory
        return
    if IS_FIRST:
        sealing.new_folder(directory, step)
    wait_for_all()
    yield sealing.folder_for(directory, step)
    wait_for_all()
    if IS_FIRST:
        sealing.seal(sealing.folder_for(directory, step))


def loading_from(directory: Path, sealed: bool) -> Path:
    return sealing.newest_folder(directory) if sealed else directory


def wait_for_all() -> None:
    if IS_ALONE:
        return
    if "torch" in sys.modules:
        sys.modules["torch"].distributed.barrier()
    else:
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices("all")


class Stepper:
    """Give a subclass of `resuming.Job` the `save` and `load` that `--fault` calls."""

    def __init__(self, job: Any) -> None:
        self.job = job

    def save(self, directory: Path, step: int, sealed: bool = False, **how: Any) -> Any:
        with resuming.no_checkpoint_involved():
            job = self.job(seed=1, **how)
            job.train(step)
        with saving_into(directory, step, sealed) as folder:
            job.write(folder)
        return job.observe("training")

    def load(self, directory: Path, sealed: bool = False, **how: Any) -> Any:
        with resuming.no_checkpoint_involved():
            job = self.job(seed=2, **how)
        job.read(loading_from(directory, sealed), weights_only=False)
        return job.observe("training")
