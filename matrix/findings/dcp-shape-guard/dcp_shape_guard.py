"""dcp.load before torch 2.6 cuts a tensor to fit a smaller template, and raises no error."""

import sys

import torch
import torch.distributed.checkpoint as dcp

step, directory = sys.argv[1:]
saved = torch.arange(4.0)
if step == "save":
    dcp.save({"weight": saved}, checkpoint_id=directory)
else:
    loaded = torch.zeros(2)
    try:
        dcp.load({"weight": loaded}, checkpoint_id=directory)
    except dcp.CheckpointException as error:
        if "Size mismatch" in str(error):  # the refusal that is wanted
            sys.exit(0)
        raise
    assert torch.equal(loaded, saved), f"differs: loaded {loaded}, saved {saved}"
