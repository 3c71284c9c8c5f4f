"""A DCP checkpoint from Python 3.13 does not load under an earlier Python: .metadata holds a pickled Path."""

import sys

import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
if step == "save":
    dcp.save({"step": 7}, checkpoint_id=directory)
else:
    dcp.load({"step": 0}, checkpoint_id=directory)
