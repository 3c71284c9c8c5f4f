"""Resume at another world size with the dataloader and scheduler keys left out of the load.

The model and the optimizer come back. The position in the data and in the schedule is given up on purpose.
"""

from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from dataloader_rank_keys import ByRank
from torch_model import Job, trained_job

REQUIRES = ["torch.distributed.checkpoint.state_dict", "torchdata.stateful_dataloader"]


def model_and_optimizer(job: Job) -> Any:
    return {name: part for name, part in job.snapshot().items() if name != "epoch"}


def save(directory: Path, cure: bool = True, new_loader: Any = ByRank) -> Any:
    job = trained_job()
    dcp.save({**job.state_dict(), "dataloader": new_loader()}, checkpoint_id=directory)
    return model_and_optimizer(job)


def load(directory: Path, cure: bool = True, new_loader: Any = ByRank) -> Any:
    job = Job(2)
    state = job.state_dict()
    if not cure:
        dcp.load({"dataloader": new_loader()}, checkpoint_id=directory)
    wanted = {"model": state["model"], "optimizer": state["optimizer"]}
    dcp.load(wanted, checkpoint_id=directory)
    job.load_state_dict({**state, **wanted})
    return model_and_optimizer(job)
