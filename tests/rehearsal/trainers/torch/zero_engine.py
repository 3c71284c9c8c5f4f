"""Fit a small classifier with DeepSpeed's engine under torchrun. The global batch is the same on any ranks."""

import argparse
import itertools

import deepspeed
import loopback
import torch
from torch import nn

GLOBAL_BATCH, SAVE_EVERY = 16, 4
LOAD_OPTIONS = {
    None: {},
    "no-optimizer": {"load_optimizer_states": False},
    "no-scheduler": {"load_lr_scheduler_states": False},
}

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--stage", type=int, required=True)
parser.add_argument("--flaw", choices=list(LOAD_OPTIONS))
args = parser.parse_args()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled
rank, size = loopback.init_process_group()
torch.manual_seed(3)
model = nn.Sequential(nn.Linear(5, 9), nn.GELU(), nn.Linear(9, 3))
features, classes = torch.randn(50, GLOBAL_BATCH, 5), torch.randint(3, (50, GLOBAL_BATCH))
config = {
    "train_batch_size": GLOBAL_BATCH,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.02, "torch_adam": True}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": 0.001, "warmup_max_lr": 0.02}},
    "zero_optimization": {"stage": args.stage, "reduce_bucket_size": 1000, "param_persistence_threshold": 0},
}
engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
engine.load_checkpoint(args.folder, **LOAD_OPTIONS[args.flaw])

for step in itertools.count(engine.global_steps):
    rows = step % len(features), slice(rank, None, size)
    engine.backward(nn.functional.cross_entropy(engine(features[rows]), classes[rows]))
    engine.step()
    if (step + 1) % SAVE_EVERY == 0:
        engine.save_checkpoint(args.folder)
