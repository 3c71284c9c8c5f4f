"""set_optimizer_state_dict of torch 2.3 takes a step, whose weight decay changes the weights already loaded."""

import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict import get_state_dict, set_model_state_dict, set_optimizer_state_dict

step, directory = sys.argv[1:]
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
if step == "save":
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    Path(directory).mkdir()
    torch.save(get_state_dict(model, optimizer), f"{directory}/state.pt")
else:
    model_state, optimizer_state = torch.load(f"{directory}/state.pt")
    set_model_state_dict(model, model_state)
    set_optimizer_state_dict(model, optimizer, optim_state_dict=optimizer_state)
    loaded, saved = model.weight.tolist(), model_state["weight"].tolist()
    assert loaded == saved, f"differs: loaded {loaded}, saved {saved}"
