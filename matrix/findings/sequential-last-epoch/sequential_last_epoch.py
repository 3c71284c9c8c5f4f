"""SequentialLR with last_epoch resumes at the learning rate of its very first step."""

import sys
from pathlib import Path

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

step, directory = sys.argv[1:]
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
parts = [LinearLR(optimizer, total_iters=2), CosineAnnealingLR(optimizer, T_max=10)]
if step == "save":
    schedule = SequentialLR(optimizer, parts, milestones=[2])
    for _ in range(5):
        optimizer.step()
        schedule.step()
    Path(directory).mkdir()
    torch.save(optimizer.state_dict(), f"{directory}/optimizer.pt")
else:
    optimizer.load_state_dict(torch.load(f"{directory}/optimizer.pt"))
    saved = optimizer.param_groups[0]["lr"]
    schedule = SequentialLR(optimizer, parts, milestones=[2], last_epoch=4)
    loaded = optimizer.param_groups[0]["lr"]
    assert abs(loaded - saved) < 1e-9, f"differs: loaded {loaded}, saved {saved}"
