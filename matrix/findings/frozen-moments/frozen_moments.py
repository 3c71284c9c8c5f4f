"""set_optimizer_state_dict drops the saved state of a parameter that was trained and then frozen."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters())
if step == "save":
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    model.weight.requires_grad_(False)
    Path(directory).mkdir()
    torch.save(get_optimizer_state_dict(model, optimizer), f"{directory}/optimizer.pt")
else:
    model.weight.requires_grad_(False)
    state = torch.load(f"{directory}/optimizer.pt")
    saved = state["state"]["weight"]
    set_optimizer_state_dict(model, optimizer, optim_state_dict=state)
    loaded = optimizer.state[model.weight]
    assert loaded.keys() == saved.keys(), f"differs: loaded {list(loaded)}, saved {list(saved)}"
