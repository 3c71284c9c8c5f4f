"""With another NumPy, or an old accelerate beside torch 2.6, load_state skips the random state and raises nothing."""

import sys

import torch
from accelerate import Accelerator

step, directory = sys.argv[1:]
accelerator = Accelerator(cpu=True)
torch.manual_seed(1)
expected = torch.get_rng_state()
if step == "save":
    accelerator.save_state(directory)
else:
    torch.manual_seed(2)
    accelerator.load_state(directory)
    assert torch.get_rng_state().equal(expected), "differs: the random state"
