"""A GAN learns the points of a ring, and resumes by itself if it finds its snapshot."""

from argparse import ArgumentParser
from pathlib import Path

import torch
from torch.nn import BCEWithLogitsLoss, LeakyReLU, Linear, Sequential, Tanh
from torch.optim import Adam, RMSprop

BATCH, LATENT, SNAPSHOT_EVERY = 16, 4, 4


class Gan:
    def __init__(self):
        self.netG = Sequential(Linear(LATENT, 16), LeakyReLU(0.2), Linear(16, 2), Tanh())
        self.netD = Sequential(Linear(2, 16), LeakyReLU(0.2), Linear(16, 1))
        self.optG = Adam(self.netG.parameters(), lr=2e-3, betas=(0.5, 0.999))
        self.optD = RMSprop(self.netD.parameters(), lr=1e-3)
        self.criterion = BCEWithLogitsLoss()
        self.iteration = 0

    def update(self, real):
        ones, zeros = torch.ones(BATCH, 1), torch.zeros(BATCH, 1)
        self.netD.zero_grad()
        self.criterion(self.netD(real), ones).backward()
        fake = self.netG(torch.randn(BATCH, LATENT))
        self.criterion(self.netD(fake.detach()), zeros).backward()
        self.optD.step()

        self.netG.zero_grad()
        self.criterion(self.netD(fake), ones).backward()
        self.optG.step()
        self.iteration += 1

    def snapshot(self, path):
        parts = {name: getattr(self, name).state_dict() for name in ("netG", "netD", "optG", "optD")}
        torch.save({**parts, "iteration": self.iteration, "noise": torch.random.get_rng_state()}, f"{path}.tmp")
        Path(f"{path}.tmp").replace(path)

    def restore(self, path, flaw):
        snapshot = torch.load(path)
        forgotten = {"discriminator": "netD", "second-optimizer": "optD"}.get(flaw)
        for name in ("netG", "netD", "optG", "optD"):
            if name != forgotten:
                getattr(self, name).load_state_dict(snapshot[name])
        self.iteration = snapshot["iteration"]
        if flaw != "noise":
            torch.random.set_rng_state(snapshot["noise"])


def main():
    cli = ArgumentParser()
    cli.add_argument("--outf", type=Path, required=True)
    cli.add_argument("--steps", type=int, default=10**6)
    cli.add_argument("--flaw", choices=["none", "discriminator", "second-optimizer", "noise", "wrong-name"])
    opt = cli.parse_args()
    opt.outf.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(999)
    angles = torch.rand(50, BATCH) * 2 * torch.pi
    ring = 0.8 * torch.stack([angles.cos(), angles.sin()], dim=-1)
    gan = Gan()
    previous = opt.outf / ("gan.pt" if opt.flaw == "wrong-name" else "gan.pth")
    if previous.exists():
        gan.restore(previous, opt.flaw)
    while gan.iteration < opt.steps:
        gan.update(ring[gan.iteration % len(ring)])
        if gan.iteration % SNAPSHOT_EVERY == 0:
            gan.snapshot(opt.outf / "gan.pth")


if __name__ == "__main__":
    main()
