"""LBFGS is saved through DCP and its helpers, but a new one does not load."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=1)
if step == "save":
    loss = model(torch.ones(2)).sum()
    loss.backward()
    optimizer.step(loss.detach)
    dcp.save({"optimizer": get_optimizer_state_dict(model, optimizer)}, checkpoint_id=directory)
else:
    dcp.load({"optimizer": get_optimizer_state_dict(model, optimizer)}, checkpoint_id=directory)
