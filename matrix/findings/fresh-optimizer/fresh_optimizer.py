"""Use a new optimizer's own state_dict() as DCP's template. It has no moments yet, so none are asked for.

With `helper`, get_optimizer_state_dict makes the template, and creates the moments first.
"""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as helpers

REQUIRES = ["torch.distributed.checkpoint.state_dict"]


def build() -> tuple[Any, Any]:
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 2, bias=False)
    return model, torch.optim.Adam(model.parameters())


def save(directory: Path, helper: bool = False) -> Any:
    model, optimizer = build()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = helpers.get_optimizer_state_dict(model, optimizer) if helper else optimizer.state_dict()
    dcp.save({"optimizer": state}, checkpoint_id=directory)
    return {"moments": dict(optimizer.state[model.weight])}


def load(directory: Path, helper: bool = False) -> Any:
    model, optimizer = build()
    state = {"optimizer": helpers.get_optimizer_state_dict(model, optimizer) if helper else optimizer.state_dict()}
    dcp.load(state, checkpoint_id=directory)
    if helper:
        helpers.set_optimizer_state_dict(model, optimizer, optim_state_dict=state["optimizer"])
    else:
        optimizer.load_state_dict(state["optimizer"])
    return {"moments": dict(optimizer.state[model.weight])}
