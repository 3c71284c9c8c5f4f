"""Run ddp_training under FSDP2."""

import functools

import ddp_training

REQUIRES = ["torch>=2.7"]  # before that, FSDP2 needs CUDA
TOLERANCE = ddp_training.TOLERANCE
save = functools.partial(ddp_training.save, fsdp=True)
load = functools.partial(ddp_training.load, fsdp=True)
