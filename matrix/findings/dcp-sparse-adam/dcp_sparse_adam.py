"""SparseAdam is saved through DCP and its helpers, but a new one does not load."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Embedding(4, 2, sparse=True)
optimizer = torch.optim.SparseAdam(model.parameters())
if step == "save":
    model(torch.tensor([1])).sum().backward()
    optimizer.step()
    dcp.save({"optimizer": get_optimizer_state_dict(model, optimizer)}, checkpoint_id=directory)
else:
    dcp.load({"optimizer": get_optimizer_state_dict(model, optimizer)}, checkpoint_id=directory)
