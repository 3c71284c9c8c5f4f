"""Train with Ignite's supervised trainer, and save and resume it with its Checkpoint handler."""

import argparse
from typing import Optional

import torch
from ignite.engine import Events, create_supervised_trainer
from ignite.handlers import Checkpoint, DiskSaver
from ignite.utils import manual_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main(output: str, checkpoint: Optional[str], deterministic: bool) -> None:
    manual_seed(0)
    loader = DataLoader(TensorDataset(torch.randn(256, 8), torch.randint(4, (256,))), batch_size=8, shuffle=True)
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    trainer = create_supervised_trainer(model, optimizer, nn.CrossEntropyLoss(), deterministic=deterministic)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: schedule.step())
    state = {"trainer": trainer, "model": model, "optimizer": optimizer, "lr_scheduler": schedule}
    saver = Checkpoint(state, DiskSaver(output, require_empty=False), n_saved=None)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(every=4), saver)
    if checkpoint:
        Checkpoint.load_objects(to_load=state, checkpoint=checkpoint)
    trainer.run(loader, max_epochs=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--checkpoint")
    parser.add_argument("--deterministic", action="store_true")
    main(**vars(parser.parse_args()))
