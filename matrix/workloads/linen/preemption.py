"""A job is killed during an asynchronous save. The resume must take the last complete step."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp


def manager(directory: Path) -> Any:
    return ocp.CheckpointManager(directory, ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler()))


def state_at(step: int) -> Any:
    return {"weights": np.arange(4.0) + step}


def job(directory: Path) -> None:
    checkpoints = manager(directory)
    checkpoints.save(1, state_at(1))
    checkpoints.wait_until_finished()
    # The ballast keeps the write going until the signal arrives.
    checkpoints.save(2, {**state_at(2), "ballast": np.frombuffer(os.urandom(1 << 27), "uint8")})
    while not any(directory.glob("2*")):
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGKILL)


def save(directory: Path) -> Any:
    ended = subprocess.run([sys.executable, __file__, directory], capture_output=True, text=True)
    if ended.returncode != -signal.SIGKILL:
        raise RuntimeError(f"the job ended before it was killed: {ended.stderr[-2000:]}")
    for file in directory.glob("2*/**/*"):
        if file.is_file() and file.stat().st_size > 1 << 20:
            os.truncate(file, 1 << 20)  # as a kill can leave it, and cheaper to copy to every loader
    return {"step": 1, "state": state_at(1)}


def load(directory: Path) -> Any:
    checkpoints = manager(directory)
    step = checkpoints.latest_step()
    return {"step": step, "state": checkpoints.restore(step, state_at(0))}


if __name__ == "__main__":
    job(Path(sys.argv[1]))
