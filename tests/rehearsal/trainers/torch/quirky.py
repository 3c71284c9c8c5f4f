"""A torch trainer with habits that could mislead a watcher. Usage: quirky.py OUT [QUIRK...]"""

import dataclasses
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

out, quirks = Path(sys.argv[1]), set(sys.argv[2:])
out.mkdir(exist_ok=True)


@dataclasses.dataclass
class Progress:
    step: int = 0
    position: int = 0
    lowest: float = float("inf")


torch.manual_seed(0)
data = torch.randn(400, 6)
model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Dropout(0.2 * ("dropout" in quirks)), nn.Linear(16, 6))
teacher = nn.Linear(6, 6).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 300)
if "plateau" in quirks:
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=500)
jitter, progress = np.random.default_rng(0), Progress()
run = torch.compile(model) if "inductor" in quirks else model


def train_step():
    batch = data[progress.position : progress.position + 8] * (1 + progress.step)
    inputs = batch + torch.randn_like(batch) if "diffusion" in quirks else batch
    with torch.no_grad():
        target = teacher(batch)
    loss = (run(inputs) - target).square().mean()
    if "jitter" in quirks:
        loss = loss * (1 + jitter.random())
    if "noise" in quirks:
        loss = loss * (1 + int.from_bytes(os.urandom(4), "big") / 2**40)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step(*[loss.item()] * ("plateau" in quirks))
    teacher.weight.mul_(0.99)
    torch.rand(1)  # no step depends on this draw
    return loss.item()


def save(path):
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "teacher": teacher}
    state = {name: part.state_dict() for name, part in parts.items()}
    state |= {"progress": progress, "random": torch.get_rng_state(), "jitter": jitter, "written": time.time()}
    torch.save(state, path.with_suffix(".tmp") if "atomic" in quirks else path)
    if "atomic" in quirks:
        path.with_suffix(".tmp").replace(path)


if "warm-up" in quirks:
    train_step()
if files := sorted(out.glob("step*.pt")):  # which takes step5 for later than step10
    saved = torch.load(files[-1], weights_only=False)
    for name, part in {"model": model, "optimizer": optimizer, "scheduler": scheduler, "teacher": teacher}.items():
        if f"forget-{name}" not in quirks:
            part.load_state_dict(saved[name])
    progress = saved["progress"]
    progress.lowest = float("inf") if "forget-lowest" in quirks else progress.lowest
    jitter = jitter if "forget-jitter" in quirks else saved["jitter"]
    if "forget-random" not in quirks:
        torch.set_rng_state(saved["random"])
    model.train("stay-in-eval" not in quirks)

losses = []
while progress.step < (12 if "short" in quirks else 10**9):
    losses.append(train_step())
    progress.step, progress.position = progress.step + 1, (progress.position + 8) % 400
    progress.lowest = min(progress.lowest, losses[-1])
    np.save(out / "losses.npy", losses)
    if "best-first" in quirks and progress.step in (2, 7):
        torch.save(model.state_dict(), out / "best.pt")
    if progress.step % 5 == 0:
        save(out / ("step.pt" if "one-file" in quirks else f"step{progress.step}.pt"))
        if "evaluate" in quirks:  # with gradients switched on
            model.eval()(data)
            model.train()
if "report" in quirks:
    with Path("reports.txt").open("a") as file:
        print(
            progress.step, losses[-1], [each.double().sum().item() for each in model.state_dict().values()], file=file
        )
