"""dcp.load of torch 2.3 leaves a value that is not a tensor as it was in the template."""

import sys

import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
saved = {"step": 7}
if step == "save":
    dcp.save(saved, checkpoint_id=directory)
else:
    loaded = {"step": 0}
    dcp.load(loaded, checkpoint_id=directory)
    assert loaded == saved, f"differs: loaded {loaded}, saved {saved}"
