"""The state_dict() of SWALR holds a function, so torch.load refuses it by default."""

import sys
from pathlib import Path

import torch

step, file = sys.argv[1], Path(sys.argv[2], "schedule.pt")
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
schedule = torch.optim.swa_utils.SWALR(optimizer, swa_lr=0.01)
if step == "save":
    file.parent.mkdir()
    torch.save(schedule.state_dict(), file)
else:
    schedule.load_state_dict(torch.load(file))
