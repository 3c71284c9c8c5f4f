"""Classify small images that two workers shuffle and augment, for many short epochs."""

import argparse
from pathlib import Path

import torch
import torch.nn as nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self):
        self.images = torch.rand(24, 1, 6, 6)
        self.labels = torch.randint(0, 4, (24,))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        return {"image": self.images[i] + 0.05 * torch.randn(1, 6, 6), "label": self.labels[i]}


def run(args):
    torch.manual_seed(args.seed)
    shuffler = torch.Generator().manual_seed(args.seed)
    loader = DataLoader(Images(), batch_size=8, shuffle=True, num_workers=args.workers, generator=shuffler)
    cnn = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.3), nn.Linear(48, 4))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(cnn.parameters(), 0.05, momentum=0.9, nesterov=True)

    global_step, epoch, skip = 0, 0, 0
    if args.resume:
        print(f"=> loading checkpoint '{args.resume}'")
        checkpoint = torch.load(args.resume, map_location="cpu")
        cnn.load_state_dict(checkpoint["state_dict"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        global_step, epoch = checkpoint["global_step"], checkpoint["epoch"]
        if args.flaw != "epoch-again":
            skip = checkpoint["batches_done"]
        if args.flaw not in ("shuffle", "both-generators"):
            shuffler.set_state(checkpoint["shuffler"])
        if args.flaw != "both-generators":
            torch.set_rng_state(checkpoint["rng"])

    while True:
        before_epoch = shuffler.get_state()
        for i, batch in enumerate(loader):
            if i < skip:
                continue
            optimizer.zero_grad()
            criterion(cnn(batch["image"]), batch["label"]).backward()
            optimizer.step()
            global_step += 1
            if global_step % 4 == 0:
                checkpoint = {"state_dict": cnn.state_dict(), "optimizer": optimizer.state_dict()}
                checkpoint.update(global_step=global_step, epoch=epoch, batches_done=i + 1)
                checkpoint.update(shuffler=before_epoch, rng=torch.get_rng_state())
                torch.save(checkpoint, args.save_dir / "checkpoint.pth.tar")
            if global_step >= args.steps:
                return
        epoch, skip = epoch + 1, 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--save-dir", type=Path, required=True)
    parser.add_argument("--resume", default="", metavar="PATH")
    parser.add_argument("--steps", default=1000000, type=int)
    parser.add_argument("-j", "--workers", default=2, type=int)
    parser.add_argument("--seed", default=1, type=int)
    parser.add_argument("--flaw", default="none", choices=["none", "epoch-again", "shuffle", "both-generators"])
    args = parser.parse_args()
    args.save_dir.mkdir(parents=True, exist_ok=True)
    run(args)
