"""Adam's state from torch 2.6 or earlier does not load through DCP later on: it lacks decoupled_weight_decay."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 2)
state = {"optimizer": get_optimizer_state_dict(model, torch.optim.Adam(model.parameters()))}
if step == "save":
    dcp.save(state, checkpoint_id=directory)
else:
    dcp.load(state, checkpoint_id=directory)
