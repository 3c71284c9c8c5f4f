"""Load only the model and the optimizer, as leave_keys_out does, from a job with torchtitan's data loader."""

import functools

import leave_keys_out
from dataloader_torchtitan import new_loader

REQUIRES = ["torch.distributed.checkpoint.state_dict", "torchtitan.components.dataloader"]
save = functools.partial(leave_keys_out.save, new_loader=new_loader)
load = functools.partial(leave_keys_out.load, new_loader=new_loader)
