"""set_epoch has no effect on the loader that skip_first_batches of accelerate 1.4 or earlier returns."""

import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

step, directory = sys.argv[1:]
torch.manual_seed(0)
accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))
loader = accelerator.prepare(DataLoader(range(8), batch_size=2, shuffle=True))
if step == "save":
    loader.set_epoch(2)
    batches = iter(loader)
    next(batches)
    accelerator.save_state(directory)
    torch.save([batch.tolist() for batch in batches], f"{directory}/rest.pt")
else:
    accelerator.load_state(directory)
    rest = accelerator.skip_first_batches(loader, 1)
    rest.set_epoch(2)
    loaded, saved = [batch.tolist() for batch in rest], torch.load(f"{directory}/rest.pt")
    assert loaded == saved, f"differs: loaded {loaded}, saved {saved}"
