"""Train a tagger with accelerate, whose save_state and load_state keep the checkpoints."""

import argparse
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts
from torch.utils.data import DataLoader, TensorDataset


class Progress:
    def __init__(self):
        self.samples_seen = 0

    def state_dict(self):
        return {"samples_seen": self.samples_seen}

    def load_state_dict(self, state):
        self.samples_seen = state["samples_seen"]


def training_function(args):
    accelerator = Accelerator(cpu=True)
    set_seed(42)
    dataset = TensorDataset(torch.randint(30, (96, 5)), torch.randint(3, (96,)))
    # A loader without a generator of its own draws from the global one whenever it starts.
    dataloader = DataLoader(dataset, batch_size=8, generator=torch.Generator())
    model = torch.nn.Sequential(torch.nn.EmbeddingBag(30, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-2)
    lr_scheduler = CosineAnnealingWarmRestarts(optimizer, T_0=50)
    model, optimizer, dataloader = accelerator.prepare(model, optimizer, dataloader)
    if args.flaw != "unprepared-scheduler":
        lr_scheduler = accelerator.prepare(lr_scheduler)
    progress = Progress()
    accelerator.register_for_checkpointing(progress)

    overall_step, active_dataloader = 0, dataloader
    if args.resume_from_checkpoint:
        accelerator.load_state(args.resume_from_checkpoint)
        overall_step = int(Path(args.resume_from_checkpoint).name.removeprefix("step_"))
        if args.flaw != "no-skip":
            active_dataloader = accelerator.skip_first_batches(dataloader, overall_step % len(dataloader))
        if args.flaw == "seed-after-load":
            set_seed(42)
        if args.flaw == "counter":
            progress.samples_seen = 0

    model.train()
    while overall_step < args.steps:
        for tokens, labels in active_dataloader:
            accelerator.backward(torch.nn.functional.cross_entropy(model(tokens), labels))
            optimizer.step()
            lr_scheduler.step()
            optimizer.zero_grad()
            overall_step += 1
            progress.samples_seen += len(tokens)
            if overall_step % 5 == 0:
                accelerator.save_state(Path(args.output_dir, f"step_{overall_step}"))
            if overall_step == args.steps:
                break
        active_dataloader = dataloader
    accelerator.end_training()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--resume_from_checkpoint")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--flaw", choices=["none", "unprepared-scheduler", "no-skip", "seed-after-load", "counter"])
    training_function(parser.parse_args())


if __name__ == "__main__":
    main()
