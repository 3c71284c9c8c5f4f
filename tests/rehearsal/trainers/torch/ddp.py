"""Train with DistributedDataParallel under torchrun. The global batch is the same on any number of ranks."""

import argparse
from pathlib import Path

import loopback
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

GLOBAL_BATCH, SAMPLES, SAVE_EVERY = 16, 160, 4


def build_model(plain):
    middle = [] if plain else [nn.BatchNorm1d(12), nn.Dropout(0.2)]
    return nn.Sequential(nn.Linear(6, 12), *middle, nn.Tanh(), nn.Linear(12, 2))


def save_snapshot(path, model, optimizer, step):
    generators = [None] * dist.get_world_size()
    dist.all_gather_object(generators, torch.get_rng_state())
    if dist.get_rank() == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        snapshot = {"MODEL": model.module.state_dict(), "OPTIMIZER": optimizer.state_dict()}
        torch.save(snapshot | {"STEP": step, "RNG": generators}, path)
    dist.barrier()


def load_snapshot(path, model, optimizer, flaw):
    rank, snapshot = dist.get_rank(), torch.load(path)
    if rank == 0 or flaw != "rank1-weights":
        model.module.load_state_dict(snapshot["MODEL"])
    if rank == 0 or flaw != "rank1-optimizer":
        optimizer.load_state_dict(snapshot["OPTIMIZER"])
    torch.set_rng_state(snapshot["RNG"][0 if flaw == "rank1-random" else rank % len(snapshot["RNG"])])
    return snapshot["STEP"]


def main(args):
    rank, world_size = loopback.init_process_group()
    torch.manual_seed(0)
    features, labels = torch.randn(SAMPLES, 6), torch.randint(2, (SAMPLES,))
    model = DDP(build_model(args.plain))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    torch.manual_seed(100 + rank)

    path = args.output / "snapshot.pt"
    first = load_snapshot(path, model, optimizer, args.flaw) if path.exists() else 0
    for step in range(first, args.steps):
        epoch, position = divmod(step - first if args.flaw == "sampler" else step, SAMPLES // GLOBAL_BATCH)
        order = torch.randperm(SAMPLES, generator=torch.Generator().manual_seed(epoch))
        mine = order.split(GLOBAL_BATCH)[position][rank::world_size]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features[mine]), labels[mine]).backward()
        optimizer.step()
        if (step + 1) % SAVE_EVERY == 0:
            save_snapshot(path, model, optimizer, step + 1)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--plain", action="store_true", help="leave out BatchNorm and dropout")
    parser.add_argument("--flaw", choices=["none", "rank1-weights", "rank1-optimizer", "rank1-random", "sampler"])
    main(parser.parse_args())
