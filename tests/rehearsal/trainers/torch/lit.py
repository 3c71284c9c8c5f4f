"""Fit a regressor with Lightning, in epochs of five steps."""

import math
from argparse import ArgumentParser

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn, optim, utils


class LitRegressor(L.LightningModule):
    def __init__(self, lr=0.01, flaw="none"):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(5, 10), nn.ELU(), nn.Dropout(0.2), nn.Linear(10, 1))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = nn.functional.l1_loss(self.net(x), y)
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = optim.Adam(self.parameters(), lr=self.hparams.lr)
        decay = optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.98)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

    def on_train_start(self):
        if self.hparams.flaw == "init-on-start":
            nn.init.constant_(self.net[-1].bias, 0.5)


class KeepRandomState(L.Callback):
    def state_dict(self):
        return {"torch": torch.get_rng_state()}

    def load_state_dict(self, state_dict):
        torch.set_rng_state(state_dict["torch"])


def cli_main():
    parser = ArgumentParser()
    parser.add_argument("--root", required=True)
    parser.add_argument("--ckpt_path")
    parser.add_argument("--steps", type=int, default=1_000_000, help="rounded up to whole epochs")
    parser.add_argument("--flaw", choices=["none", "no-random-state", "mid-epoch", "max-steps", "init-on-start"])
    args = parser.parse_args()

    L.seed_everything(1234)
    x = torch.randn(40, 5)
    dataset = utils.data.TensorDataset(x, x.prod(1, keepdim=True))
    sampler = utils.data.DistributedSampler(dataset, num_replicas=1, rank=0)
    loader = utils.data.DataLoader(dataset, batch_size=8, sampler=sampler, generator=torch.Generator())

    callbacks = [ModelCheckpoint(args.root, every_n_train_steps=3 if args.flaw == "mid-epoch" else None)]
    if args.flaw != "no-random-state":
        callbacks.append(KeepRandomState())
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=math.ceil(args.steps / len(loader)),
        # With max_steps, Lightning 2.6 resumes the finished epoch for one more step, and drops the rest of the next.
        max_steps=args.steps if args.flaw == "max-steps" else -1,
        callbacks=callbacks,
        logger=CSVLogger(args.root, name="logs"),
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(LitRegressor(flaw=args.flaw), loader, ckpt_path=args.ckpt_path)


if __name__ == "__main__":
    cli_main()
