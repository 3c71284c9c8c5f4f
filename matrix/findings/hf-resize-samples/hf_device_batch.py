"""Resume Hugging Face's Trainer in mid-epoch on other ranks, and report the rows that the rest of the epoch trains on.

Each device keeps its batch size, as it does when only the launcher's number of ranks is changed. With
`same_global_batch`, the ranks share a batch of one size.
"""

import os
import tempfile
from pathlib import Path
from typing import Any, Optional

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments

REQUIRES = ["accelerate", "transformers.Trainer"]
WORLD, ROWS, BATCH, STEPS = int(os.environ["WORLD_SIZE"]), 24, 2, 2


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))
        self.batches: list[list[int]] = []

    def forward(self, row: Any) -> Any:
        self.batches.append(row.tolist())
        return {"loss": (self.scale * row).mean()}


def train(output: str, same_global_batch: bool, checkpoint: Optional[str] = None) -> Any:
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"  # This avoids the finding hf-cpu-device.
    arguments = TrainingArguments(
        output,
        per_device_train_batch_size=BATCH // WORLD if same_global_batch else BATCH,
        num_train_epochs=1,
        save_steps=STEPS,
        use_cpu=True,
        ddp_backend="gloo" if WORLD > 1 else None,
        report_to=[],
        disable_tqdm=True,
    )
    model = Model()
    Trainer(model=model, args=arguments, train_dataset=[{"row": row} for row in range(ROWS)]).train(checkpoint)
    by_rank: list[Any] = [None] * WORLD
    dist.all_gather_object(by_rank, model.batches[0 if checkpoint else STEPS :])
    return {"next_samples": str(sorted(row for batches in by_rank for batch in batches for row in batch))}


def save(directory: Path, same_global_batch: bool = False) -> Any:
    return train(str(directory), same_global_batch)


def load(directory: Path, same_global_batch: bool = False) -> Any:
    return train(tempfile.mkdtemp(), same_global_batch, str(directory / f"checkpoint-{STEPS}"))
