"""Train a tiny model under DeepSpeed's ZeRO, whose engine saves and loads the whole job."""

import os
from pathlib import Path
from typing import Any

os.environ["DS_ACCELERATOR"] = "cpu"  # DeepSpeed reads this when it is imported

import deepspeed
import resuming
import torch
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

# From 0.20, DeepSpeed needs the last two only once an engine is built. Each rank would then spend seconds on them.
REQUIRES = ["deepspeed.runtime.zero.stage3", "deepspeed.ops.__compatible_ops__", "torch._inductor.compile_fx"]
SHARES_RANKS = True
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ["LOCAL_SIZE"] = str(WORLD)  # as DeepSpeed's launcher sets it. Without it, 0.14 needs the program numactl
HIDDEN = 7  # so that the number of parameters is odd, and every split of them is padded
# On a CPU, DeepSpeed would compile an extension for shared memory, which takes minutes. Only inference uses it.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class Job(resuming.Job):
    def __init__(self, seed: int, stage: int = 2, universal: bool = False) -> None:
        self.model = torch.nn.Sequential(
            torch.nn.Embedding(resuming.VOCABULARY, resuming.WIDTH),
            torch.nn.Linear(resuming.WIDTH, HIDDEN),
            torch.nn.Tanh(),
            torch.nn.Linear(HIDDEN, resuming.VOCABULARY),
        )
        for number, parameter in enumerate(self.model.parameters()):
            parameter.data.copy_(torch.from_numpy(resuming.start_values(parameter.shape, seed + number)))
        # With a smaller eps, gradients near zero would turn rounding into whole steps.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01, eps=1e-4)
        config = {
            "train_batch_size": resuming.BATCH,
            # The usual buckets take gigabytes. ZeRO 3 would also keep parameters as small as ours whole on each rank.
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 10_000, "param_persistence_threshold": 0},
            "scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": 0.005, "warmup_max_lr": 0.01}},
            "checkpoint": {"load_universal": universal},
        }
        deepspeed.init_distributed("gloo")  # it joins the group that is there, and opens no port of its own
        self.engine, *_ = deepspeed.initialize(model=self.model, optimizer=self.optimizer, config=config)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            inputs, labels = torch.from_numpy(resuming.tokens_at(self.engine.global_steps)[RANK::WORLD]).T
            self.engine.backward(torch.nn.functional.cross_entropy(self.engine(inputs), labels))
            self.engine.step()

    def write(self, directory: Path) -> None:
        self.engine.save_checkpoint(str(directory))

    def read(self, directory: Path, weights_only: bool) -> None:
        alone = {"load_module_only": True, "load_optimizer_states": False} if weights_only else {}
        loaded, _ = self.engine.load_checkpoint(str(directory), **alone)
        if not loaded:
            raise FileNotFoundError(f"load_checkpoint found no checkpoint in {directory}")

    def weights(self) -> Any:
        """Gather one at a time. Of several, DeepSpeed waits only for the last, and gloo does not keep their order."""
        whole = {}
        for name, parameter in self.model.named_parameters():
            with deepspeed.zero.GatheredParameters(parameter):
                whole[name] = parameter.detach().clone()
        return whole

    def training(self) -> Any:
        """Return the optimiser's own copy of the weights too, since the next step starts from that."""
        parameters, keys = dict(self.model.named_parameters()), ("fp32", "exp_avg", "exp_avg_sq")
        return {
            "optimizer": {f"{name}.{key}": self.gather(parameters[name], key) for name in parameters for key in keys},
            "optimizer_steps": [int(state["step"]) for state in self.optimizer.state.values()],
            "rates": [group["lr"] for group in self.optimizer.param_groups],
            "schedule": self.engine.lr_scheduler.last_batch_iteration,
            "steps": self.engine.global_steps,
            "samples": self.engine.global_samples,
        }

    def gather(self, parameter: Any, key: str) -> Any:
        """Return one value of the optimiser whole. Under ZeRO 1 and 2, DeepSpeed's functions need a step first."""
        if self.engine.zero_optimization_stage() == 3:
            if key == "fp32":
                return safe_get_full_fp32_param(parameter).detach().clone()
            return safe_get_full_optimizer_state(parameter, key).clone()
        whole, [partition] = torch.zeros(parameter.numel()), self.optimizer.param_groups[0]["params"]
        held = {"fp32": partition.detach(), **self.optimizer.state.get(partition, {})}
        if parameter._hp_mapping and key in held:
            place, origin = parameter._hp_mapping.lp_fragment_address, parameter._hp_mapping.hp_fragment_address
            whole.narrow(0, place.start, place.numel).copy_(held[key].narrow(0, origin.start, origin.numel))
        torch.distributed.all_reduce(whole)
        return whole.view_as(parameter)


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
