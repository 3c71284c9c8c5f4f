"""Before accelerate 0.33, load_state refuses what save_state wrote of a model with tied weights."""

import sys

import torch
from accelerate import Accelerator

step, directory = sys.argv[1:]
model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 4))
model[1].weight = model[0].weight
accelerator = Accelerator(cpu=True)
accelerator.prepare(model)
if step == "save":
    accelerator.save_state(directory)
else:
    accelerator.load_state(directory)
