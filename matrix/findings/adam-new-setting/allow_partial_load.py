"""Let DCP skip keys that the checkpoint lacks, having checked that they are only new optimizer settings."""

from pathlib import Path
from typing import Any

import ddp_training
import torch.distributed.checkpoint as dcp
from torch_model import Job

TOLERANCE = {"next_step/*": (1e-4, 1e-6)}
save = ddp_training.save


def load(directory: Path) -> Any:
    job = Job(2)
    # A partial load skips a missing weight as silently as a missing setting.
    saved = dcp.FileSystemReader(directory / "step").read_metadata().state_dict_metadata
    assert all(f"job.model.{name}" in saved for name in job.state_dict()["model"])
    dcp.load({"job": job}, checkpoint_id=directory / "step", planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
    return job.now_and_next()
