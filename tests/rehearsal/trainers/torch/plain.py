"""Train a small classifier, and keep an average of its weights and the best validation loss."""

import argparse
import json
import time
from datetime import datetime
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("--resume", action="store_true")
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--flaw", default="none", choices=["none", "buffers", "late-decay", "average", "best"])
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
(args.out / "args.json").write_text(json.dumps(vars(args), default=str))

torch.manual_seed(0)
train_x, train_y = torch.randn(512, 10), torch.randint(3, (512,))
val_x, val_y = train_x[:96], (train_y[:96] + 1) % 3
model = nn.Sequential(nn.Linear(10, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Dropout(0.2), nn.Linear(24, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=7, gamma=0.5)
ema = {name: p.detach().clone() for name, p in model.named_parameters()}
start, best, began = 0, float("inf"), time.time()


@torch.no_grad()
def evaluate(x, y):
    model.eval()
    loss = F.cross_entropy(model(x), y).item()
    model.train()
    return loss


if args.resume:
    saved = torch.load(args.out / "last.pt", weights_only=False)
    if args.flaw == "buffers":
        model.load_state_dict({name: saved["model"][name] for name, _ in model.named_parameters()}, strict=False)
    else:
        model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    if args.flaw != "late-decay":
        scheduler.load_state_dict(saved["scheduler"])
    ema = {name: p.detach().clone() for name, p in model.named_parameters()} if args.flaw == "average" else saved["ema"]
    if args.flaw != "best":
        best = saved["best_loss"]
    start, began = saved["step"], time.time() - saved["run_time"]
    torch.set_rng_state(saved["rng"])
    print(f"resumed at step {start}, validation loss {evaluate(val_x, val_y):.4f}")

for step in range(start + 1, args.steps + 1):
    rows = slice((step - 1) % 32 * 16, (step - 1) % 32 * 16 + 16)
    loss = F.cross_entropy(model(train_x[rows]), train_y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    for name, p in model.named_parameters():
        ema[name].lerp_(p.detach(), 0.1)
    with (args.out / "metrics.jsonl").open("a") as log:
        log.write(json.dumps({"step": step, "loss": loss.item(), "time": time.time()}) + "\n")
    if step % 5 == 0:
        best = min(best, evaluate(val_x, val_y))
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
        state |= {"ema": ema, "best_loss": best, "step": step, "rng": torch.get_rng_state(), "args": args}
        state |= {"date": datetime.now().isoformat(), "saved": time.time(), "run_time": time.time() - began}
        torch.save(state, args.out / "last.pt")
        with (args.out / "train.log").open("a") as log:
            print(datetime.now(), "step", step, "train loss", evaluate(train_x, train_y), "best", best, file=log)
