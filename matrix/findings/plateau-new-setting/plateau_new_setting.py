"""ReduceLROnPlateau's state from torch 2.4 does not load through DCP in torch 2.6: it lacks default_min_lr."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
state = {"job": {"schedule": schedule.state_dict()}}
if step == "save":
    dcp.save(state, checkpoint_id=directory)
else:
    dcp.load(state, checkpoint_id=directory)
