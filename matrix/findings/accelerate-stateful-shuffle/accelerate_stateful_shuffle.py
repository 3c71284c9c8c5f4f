"""accelerate's stateful loader resumes at its position, but in another shuffled order."""

import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

step, directory = sys.argv[1:]
torch.manual_seed(0)
accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
loader = accelerator.prepare(DataLoader(range(8), batch_size=2, shuffle=True))
if step == "save":
    batches = iter(loader)
    next(batches)
    accelerator.save_state(directory)
    torch.save([batch.tolist() for batch in batches], f"{directory}/rest.pt")
else:
    accelerator.load_state(directory)
    loaded, saved = [batch.tolist() for batch in loader], torch.load(f"{directory}/rest.pt")
    assert loaded == saved, f"differs: loaded {loaded}, saved {saved}"
