"""dcp.load adds an empty tuple that was saved under the key 0 a second time, under "0"."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
saved = {"state": {0: (), 1: torch.ones(2)}}
if step == "save":
    dcp.save(saved, checkpoint_id=directory)
else:
    loaded = {"state": {0: (), 1: torch.zeros(2)}}
    dcp.load(loaded, checkpoint_id=directory)
    assert loaded["state"].keys() == saved["state"].keys(), f"differs: loaded {loaded}, saved {saved}"
