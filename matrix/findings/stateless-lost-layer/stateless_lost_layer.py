"""After a layer is removed, the state-dict helpers load SGD with momentum, but not SGD without it."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(2 if step == "save" else 1)))
for momentum in (0.9, 0.0):
    optimizer, file = torch.optim.SGD(model.parameters(), lr=0.1, momentum=momentum), f"{directory}/{momentum}.pt"
    if step == "save":
        Path(directory).mkdir(exist_ok=True)
        torch.save(get_optimizer_state_dict(model, optimizer), file)
    else:
        set_optimizer_state_dict(model, optimizer, torch.load(file))
        print(f"loaded with momentum={momentum}")
