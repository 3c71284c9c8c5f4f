"""Train a denoising autoencoder under torch.compile."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn


class Autoencoder(nn.Module):
    def __init__(self, width: int = 12, code: int = 5) -> None:
        super().__init__()
        self.corrupt = nn.Dropout(0.25)
        self.encoder = nn.Linear(width, code)
        self.decoder = nn.Linear(code, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.encoder(self.corrupt(x)).tanh())


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--backend", default="aot_eager")
    parser.add_argument("--compile", choices=["model", "step"], default="model")
    parser.add_argument("--flaw", choices=["none", "prefix", "momentum", "dropout"], default="none")
    return parser.parse_args()


def main(config: argparse.Namespace) -> None:
    torch.manual_seed(3)
    batches = torch.randn(40, 8, 12).unbind()
    raw = Autoencoder()
    model = torch.compile(raw, backend=config.backend) if config.compile == "model" else raw
    sgd = torch.optim.SGD(raw.parameters(), lr=0.1, momentum=0.9)

    def train_step(batch: Tensor) -> Tensor:
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        sgd.step()
        sgd.zero_grad()
        return loss.detach()

    if config.compile == "step":
        train_step = torch.compile(train_step, backend=config.backend)

    config.workdir.mkdir(parents=True, exist_ok=True)
    path, done = config.workdir / "state.pt", 0
    if path.is_file():
        weights, momentum, rng, done = torch.load(path)
        if config.flaw == "prefix":
            raw.load_state_dict(weights, strict=False)
        else:
            raw.load_state_dict({key.removeprefix("_orig_mod."): value for key, value in weights.items()})
        if config.flaw != "momentum":
            sgd.load_state_dict(momentum)
        if config.flaw != "dropout":
            torch.set_rng_state(rng)

    for index in range(done, config.steps):
        loss = train_step(batches[index % len(batches)].clone())
        if (index + 1) % 4 == 0:
            torch.save((model.state_dict(), sgd.state_dict(), torch.get_rng_state(), index + 1), path)
            print(f"[{index + 1}] {loss:.5f}")


if __name__ == "__main__":
    main(parse())
