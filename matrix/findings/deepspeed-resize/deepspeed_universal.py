"""Convert a ZeRO checkpoint with DeepSpeed's ds_to_universal.py, and resume from that on any number of ranks."""

import sys
from pathlib import Path
from typing import Any
from unittest import mock

import deepspeed_trainer
import torch.distributed as dist
from deepspeed.checkpoint import ds_to_universal

REQUIRES = [
    "deepspeed.runtime.zero.stage3",
    "deepspeed.ops.__compatible_ops__",
    "torch._inductor.compile_fx",
    "deepspeed.checkpoint.ds_to_universal",
    "deepspeed>=0.15",
]
save, TOLERANCE = deepspeed_trainer.save, deepspeed_trainer.TOLERANCE


def convert(directory: Path) -> None:
    """Do what `python -m deepspeed.checkpoint.ds_to_universal` does. It also writes the file `latest_universal`."""
    tag = directory / (directory / "latest").read_text()
    options = [f"--input_folder={tag}", f"--output_folder={tag}_universal", "--inject_missing_state"]
    with mock.patch.object(sys, "argv", ["", *options, "--num_extract_workers=1", "--num_merge_workers=1"]):
        ds_to_universal.main(ds_to_universal.parse_arguments())


def load(directory: Path, stage: int = 2) -> Any:
    if dist.get_rank() == 0:
        convert(directory)
    dist.barrier()
    return deepspeed_trainer.load(directory, stage=stage, universal=True)
