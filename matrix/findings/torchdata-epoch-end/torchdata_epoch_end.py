"""Before torchdata 0.11, a StatefulDataLoader that was saved after an epoch resumes with an empty epoch."""

import sys
from pathlib import Path

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

step, directory = sys.argv[1:]
loader = StatefulDataLoader(range(8), batch_size=2, shuffle=True)
if step == "save":
    list(loader)
    Path(directory).mkdir()
    torch.save(loader.state_dict(), f"{directory}/loader.pt")
    torch.save(len(list(loader)), f"{directory}/next_epoch.pt")
else:
    loader.load_state_dict(torch.load(f"{directory}/loader.pt", weights_only=False))
    loaded, saved = len(list(loader)), torch.load(f"{directory}/next_epoch.pt")
    assert loaded == saved, f"differs: loaded {loaded} batches, saved {saved}"
