"""torch 2.3 stores a nested dict without tensors as one value, and torch 2.4 asks for each of its entries."""

import sys

import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
if step == "save":
    dcp.save({"progress": {"step": 7}}, checkpoint_id=directory)
else:
    dcp.load({"progress": {"step": 0}}, checkpoint_id=directory)
