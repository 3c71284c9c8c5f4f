"""Factorise a matrix of ratings, while a thread writes the checkpoints to slow storage."""

import argparse
import copy
import threading
import time
from pathlib import Path

import torch


class BackgroundSaver:
    """It writes one checkpoint at a time, and copies every entry but those that are named in `live`."""

    def __init__(self, folder, live=()):
        self.folder, self.live, self.thread = Path(folder), live, None
        self.folder.mkdir(parents=True, exist_ok=True)

    def latest(self):
        return max(self.folder.glob("*.ckpt"), key=lambda path: int(path.stem), default=None)

    def submit(self, step, state):
        self.wait()
        state = {key: value if key in self.live else copy.deepcopy(value) for key, value in state.items()}
        self.thread = threading.Thread(target=self._write, args=(step, state))
        self.thread.start()

    def wait(self):
        if self.thread:
            self.thread.join()

    def _write(self, step, state):
        time.sleep(0.5)
        partial = self.folder / f"{step}.partial"
        torch.save(state, partial)
        partial.rename(partial.with_suffix(".ckpt"))


class Factors(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = torch.nn.Embedding(20, 4), torch.nn.Embedding(30, 4)

    def forward(self, user, item):
        return (self.users(user) * self.items(item)).sum(-1)


LIVE = {"none": (), "live-tensors": ("model", "adam"), "live-optimizer": ("adam",)}
options = argparse.ArgumentParser()
options.add_argument("folder")
options.add_argument("--steps", type=int, default=1_000_000)
options.add_argument("--flaw", choices=LIVE, default="none")
options = options.parse_args()

torch.manual_seed(11)
ratings, model, sampler = torch.rand(20, 30) * 5, Factors(), torch.Generator().manual_seed(12)
adam = torch.optim.Adam(model.parameters(), 0.05)
saver, step = BackgroundSaver(options.folder, LIVE[options.flaw]), 0
if found := saver.latest():
    state, step = torch.load(found), int(found.stem)
    model.load_state_dict(state["model"])
    adam.load_state_dict(state["adam"])
    sampler.set_state(state["sampler"])

while step < options.steps:
    user, item = torch.randint(20, (32,), generator=sampler), torch.randint(30, (32,), generator=sampler)
    adam.zero_grad()
    torch.nn.functional.huber_loss(model(user, item), ratings[user, item]).backward()
    adam.step()
    if (step := step + 1) % 5 == 0:
        saver.submit(step, {"model": model.state_dict(), "adam": adam.state_dict(), "sampler": sampler.get_state()})
saver.wait()
