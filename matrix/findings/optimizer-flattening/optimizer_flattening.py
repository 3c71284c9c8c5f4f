"""An optimizer's state that DCP of torch 2.3 saved lacks the keys that a new optimizer's state_dict() asks for."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
if step == "save":
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    dcp.save({"optimizer": optimizer.state_dict()}, checkpoint_id=directory)
else:
    dcp.load({"optimizer": optimizer.state_dict()}, checkpoint_id=directory)
