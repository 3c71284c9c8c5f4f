"""Set the generators from the file that load_state has skipped. It is unpickled, so it must be one that you trust."""

import random
from pathlib import Path

import numpy as np
import resuming
import save_state_trainer
import torch

REQUIRES = ["accelerate", "safetensors.torch"]


class Job(save_state_trainer.Job):
    def read(self, directory: Path, weights_only: bool) -> None:
        super().read(directory, weights_only)
        states = torch.load(directory / f"random_states_{self.accelerator.process_index}.pkl", weights_only=False)
        random.setstate(states["random_state"])
        np.random.set_state(states["numpy_random_seed"])
        torch.set_rng_state(states["torch_manual_seed"])  # on GPUs, set "torch_cuda_manual_seed" too


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
