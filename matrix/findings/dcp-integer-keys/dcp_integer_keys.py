"""dcp.load puts a plain value that was saved under the key 0 under "0", and leaves 0 as it was."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
saved = {"state": {0: 7, 1: torch.ones(2)}}
if step == "save":
    dcp.save(saved, checkpoint_id=directory)
else:
    loaded = {"state": {0: 0, 1: torch.zeros(2)}}
    dcp.load(loaded, checkpoint_id=directory)
    assert loaded["state"][0] == saved["state"][0], f"differs: loaded {loaded}, saved {saved}"
