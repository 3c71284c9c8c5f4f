"""Join the ranks that torchrun started, without listening beyond this machine."""

import os
import socket

import torch.distributed as dist


def init_process_group():
    """Give the store a socket of our own, since by itself it listens on every interface."""
    rank, size, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    store = dist.TCPStore("127.0.0.1", port, size, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    return rank, size
