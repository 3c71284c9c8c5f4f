"""Fit a regressor in bfloat16, with three micro-batches to each update."""

import argparse
import itertools
import pathlib

import torch

ACCUMULATE = 3
WARMUP = 20
FLAWS = ("none", "rounded-weights", "warmup", "micro-batches", "warmup-and-micro-batches")


def micro_batches(first):
    for index in itertools.count(first):
        x = torch.randn(4, 8, generator=torch.Generator().manual_seed(index))
        yield x, x.sum(1, keepdim=True).sin()


def save(folder, update, net, opt, warmup, flaw):
    dtype = torch.bfloat16 if flaw == "rounded-weights" else torch.float32
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({k: v.to(dtype) for k, v in net.state_dict().items()}, folder / "model.bin")
    torch.save(opt.state_dict(), folder / "optim.bin")
    torch.save({"update": update, "warmup": warmup.state_dict(), "rng": torch.get_rng_state()}, folder / "misc.bin")


def train(out, steps, flaw, load):
    torch.manual_seed(7)
    net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1))
    opt = torch.optim.AdamW(net.parameters(), lr=1e-2, weight_decay=0.1)
    update = 0
    warmup = torch.optim.lr_scheduler.LambdaLR(opt, lambda n: min(1.0, (n + 1) / WARMUP))
    if load:
        net.load_state_dict(torch.load(load / "model.bin"))
        opt.load_state_dict(torch.load(load / "optim.bin"))
        misc = torch.load(load / "misc.bin")
        update = misc["update"]
        torch.set_rng_state(misc["rng"])
        if "warmup" in flaw:
            warmup = torch.optim.lr_scheduler.LambdaLR(opt, lambda n: min(1.0, (n + 1) / WARMUP))
        else:
            warmup.load_state_dict(misc["warmup"])

    consumed = update if "micro-batches" in flaw else update * ACCUMULATE
    for i, (x, y) in enumerate(micro_batches(consumed), 1):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = torch.nn.functional.mse_loss(net(x), y) / ACCUMULATE
        loss.backward()
        if i % ACCUMULATE:
            continue
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        warmup.step()
        opt.zero_grad(set_to_none=True)
        update += 1
        if update % 4 == 0:
            save(out / f"update_{update:07d}", update, net, opt, warmup, flaw)
        if update >= steps:
            break


if __name__ == "__main__":
    ap = argparse.ArgumentParser()
    ap.add_argument("out", type=pathlib.Path)
    ap.add_argument("--load", type=pathlib.Path)
    ap.add_argument("--steps", type=int, default=1000000)
    ap.add_argument("--flaw", choices=FLAWS, default="none")
    train(**vars(ap.parse_args()))
