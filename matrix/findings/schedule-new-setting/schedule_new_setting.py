"""A scheduler's state does not load through DCP across torch 2.7 (verbose is gone) or 2.8 (_is_initial is new)."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
state = {"job": {"schedule": schedule.state_dict()}}
if step == "save":
    dcp.save(state, checkpoint_id=directory)
else:
    dcp.load(state, checkpoint_id=directory)
