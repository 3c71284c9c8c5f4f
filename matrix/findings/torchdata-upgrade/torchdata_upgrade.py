"""torchdata 0.11 accepts the state of an earlier StatefulDataLoader, and resumes at another position."""

import sys
from pathlib import Path

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

step, directory = sys.argv[1:]
loader = StatefulDataLoader(range(8), batch_size=2)
if step == "save":
    batches = iter(loader)
    next(batches)
    Path(directory).mkdir()
    torch.save(loader.state_dict(), f"{directory}/loader.pt")
    torch.save([batch.tolist() for batch in batches], f"{directory}/rest.pt")
else:
    loader.load_state_dict(torch.load(f"{directory}/loader.pt", weights_only=False))
    loaded, saved = [batch.tolist() for batch in loader], torch.load(f"{directory}/rest.pt")
    assert loaded == saved, f"differs: loaded {loaded}, saved {saved}"
