"""An optimizer with a parameter that never got a gradient does not load through DCP and its helpers."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.ModuleDict({"body": torch.nn.Linear(2, 2), "spare": torch.nn.Linear(2, 2)})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
if step == "save":
    model.body(torch.ones(2)).sum().backward()
    optimizer.step()
    dcp.save({"optimizer": get_optimizer_state_dict(model, optimizer)}, checkpoint_id=directory)
else:
    dcp.load({"optimizer": get_optimizer_state_dict(model, optimizer)}, checkpoint_id=directory)
