"""In accelerate 0.32 and 0.33, load_state raises a KeyError on a rank that did not exist at the save."""

import os
import sys
from pathlib import Path

import torch
from accelerate import Accelerator


def load(rank: int, directory: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    store = f"file://{Path(directory).resolve()}/rendezvous"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    Accelerator(cpu=True).load_state(directory)


if __name__ == "__main__":
    step, directory = sys.argv[1:]
    if step == "save":
        Accelerator(cpu=True).save_state(directory)
    else:
        torch.multiprocessing.spawn(load, (directory,), nprocs=2)
