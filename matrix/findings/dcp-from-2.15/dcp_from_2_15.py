"""A DCP checkpoint with a tensor, from torch 2.15 or later, does not load in an earlier torch."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
if step == "save":
    dcp.save({"weight": torch.ones(2)}, checkpoint_id=directory)
else:
    dcp.load({"weight": torch.zeros(2)}, checkpoint_id=directory)
