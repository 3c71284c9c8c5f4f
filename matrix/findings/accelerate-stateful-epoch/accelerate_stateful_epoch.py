"""accelerate's stateful loader does not save its epoch, so the seedable sampler goes on with the order of another."""

import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

step, directory = sys.argv[1:]
torch.manual_seed(0)
options = DataLoaderConfiguration(use_stateful_dataloader=True, use_seedable_sampler=True)
accelerator = Accelerator(cpu=True, dataloader_config=options)
loader = accelerator.prepare(DataLoader(range(8), batch_size=2, shuffle=True))
if step == "save":
    list(loader)
    batches = iter(loader)
    next(batches)
    accelerator.save_state(directory)
    torch.save([batch.tolist() for batch in batches], f"{directory}/rest.pt")
else:
    accelerator.load_state(directory)
    loaded, saved = [batch.tolist() for batch in loader], torch.load(f"{directory}/rest.pt")
    assert loaded == saved, f"differs: loaded {loaded}, saved {saved}"
