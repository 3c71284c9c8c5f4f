"""These bugs are planted around DCP. Each function gets the real load, and the state that it fills in place."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp


def local_tensors(node):
    if isinstance(node, torch.Tensor):
        yield node.to_local() if hasattr(node, "to_local") else node
    for child in node.values() if isinstance(node, dict) else ():
        yield from local_tensors(child)


def load_does_nothing(load, state):
    pass


def load_drops_the_last_rank(load, state):
    before = [tensor.clone() for tensor in local_tensors(state)]
    load()
    if 0 < dist.get_rank() == dist.get_world_size() - 1:
        for tensor, old in zip(local_tensors(state), before, strict=True):
            tensor.copy_(old)


def load_reverses_rows(load, state):
    load()
    for tensor in local_tensors(state):
        if tensor.ndim and tensor.dtype == torch.int32:
            tensor.copy_(tensor.flip(0))


def load_rounds_through_bfloat16(load, state):
    load()
    for tensor in local_tensors(state):
        if tensor.dtype == torch.float32:
            tensor.copy_(tensor.bfloat16())


def load_unties(load, state):
    load()
    state.update({key: value.clone() for key, value in state.items() if isinstance(value, torch.Tensor)})


def load_turns_gradients_on(load, state):
    load()
    for value in state.values():
        if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
            value.requires_grad_()


def load_loses_one_rank_to_a_crash(load, state):
    if dist.get_rank() == 1:
        os._exit(7)
    load()


def install(chosen):
    real = dcp.load

    def load(state, **options):
        bug = globals().get(chosen(), lambda load, _: load())
        bug(lambda: real(state, **options), state)

    dcp.load = load
