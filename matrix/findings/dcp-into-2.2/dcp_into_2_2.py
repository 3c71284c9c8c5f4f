"""A DCP checkpoint from torch 2.3 or later does not load in torch 2.2."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
state = {"weights": torch.ones(2)}

if step == "save":
    dcp.save(state, storage_writer=dcp.FileSystemWriter(directory), no_dist=True)
else:
    dcp.load(state, storage_reader=dcp.FileSystemReader(directory), no_dist=True)
