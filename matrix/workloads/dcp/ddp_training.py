"""Train under DDP, save with DCP, load at any world size, compare all state, and take the next step."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch_model import Job, trained_job

REQUIRES = ["torch.distributed.checkpoint.state_dict"]
# Another world size or version reduces in another order.
TOLERANCE = {"next_step/*": (1e-4, 1e-6)}


def setting() -> str:
    return f"{torch.__version__} {torch.distributed.get_world_size()}"


def save(directory: Path, fsdp: bool = False) -> Any:
    job = trained_job(fsdp)
    dcp.save({"job": job}, checkpoint_id=directory / "step")
    if torch.distributed.get_rank() == 0:
        (directory / "setting").write_text(setting())
    return job.now_and_next()


def load(directory: Path, fsdp: bool = False) -> Any:
    if (directory / "setting").read_text() == setting():
        TOLERANCE.clear()
    job = Job(2, fsdp)
    dcp.load({"job": job}, checkpoint_id=directory / "step")
    return job.now_and_next()
