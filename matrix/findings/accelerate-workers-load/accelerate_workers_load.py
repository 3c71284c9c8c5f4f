"""On several ranks, the stateful loader of accelerate before 1.14 cannot resume if it has workers."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader


def run(rank: int, store: str, step: str, directory: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    loader = accelerator.prepare(DataLoader(range(16), batch_size=2, num_workers=1))
    if step == "save":
        batches = iter(loader)
        next(batches)
        accelerator.save_state(directory)
        list(batches)
    else:
        accelerator.load_state(directory)
        list(loader)
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"file://{folder}/store", *sys.argv[1:]), 2, start_method="fork")
