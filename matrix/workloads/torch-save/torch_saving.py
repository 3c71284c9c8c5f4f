"""Save and load the torch trainer through DCP, through full state dicts, or through torch.save."""

import unittest
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

HAS_HELPERS = torch.__version__ >= (2, 2)
if HAS_HELPERS:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint import state_dict as helpers


class ThroughDcp:
    """Call the state-dict helpers from a Stateful object, as in DCP's tutorial."""

    def __init__(self, job: Any, weights_only: bool = False) -> None:
        if not HAS_HELPERS:
            raise unittest.SkipTest("the state-dict helpers came with torch 2.2")
        self.job, self.weights_only, variant = job, weights_only, job.how.variant
        self.options = helpers.StateDictOptions(
            **{
                "flatten": {"flatten_optimizer_state_dict": True},
                "ignore-frozen": {"ignore_frozen_params": True, "strict": False},
                "offload": {"cpu_offload": True},
                "full": {"full_state_dict": True},
                "rank-0-only": {"full_state_dict": True},
                "broadcast": {"full_state_dict": True, "broadcast_from_rank0": True},
            }.get(variant, {})
        )

    def state_dict(self) -> dict[str, Any]:
        job = self.job
        if self.weights_only:
            return {"model": helpers.get_model_state_dict(job.wrapped, options=self.options)}
        model, optimizer = helpers.get_state_dict(job.wrapped, job.optimizer, options=self.options)
        return {"model": model, "optimizer": optimizer, **job.other_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        job = self.job
        helpers.set_model_state_dict(job.wrapped, state["model"], options=self.options)
        if not self.weights_only:
            helpers.set_optimizer_state_dict(
                job.wrapped, job.optimizer, optim_state_dict=state["optimizer"], options=self.options
            )
            job.load_other_state(state)

    def write(self, directory: Path) -> None:
        if self.job.how.variant == "async":
            dcp.async_save({"job": self}, checkpoint_id=directory).result()
        else:
            dcp.save({"job": self}, storage_writer=dcp.FileSystemWriter(directory))  # 2.2 takes no checkpoint_id

    def read(self, directory: Path) -> None:
        dcp.load({"job": self}, storage_reader=dcp.FileSystemReader(directory))


class ThroughFullStateDicts(ThroughDcp):
    """The helpers gather all state, and rank 0 writes it to one file."""

    def write(self, directory: Path) -> None:
        state = self.state_dict()
        if dist.get_rank() == 0:
            torch.save(state, directory / "checkpoint.pt")

    def read(self, directory: Path) -> None:
        state = torch.load(directory / "checkpoint.pt")
        if dist.get_rank() > 0:
            left_out = {"broadcast": ("model", "optimizer"), "rank-0-only": ("optimizer",)}
            state.update({name: {} for name in left_out.get(self.job.how.variant, ())})
        self.load_state_dict(state)


class ThroughTorchSave:
    """Save each object's own `state_dict()`, in one file or in one for each rank."""

    def __init__(self, job: Any, weights_only: bool = False) -> None:
        self.job, self.weights_only, self.variant = job, weights_only, job.how.variant
        self.name = f"rank{dist.get_rank()}.pt" if self.variant == "rank-files" else "checkpoint.pt"

    def model(self) -> Any:
        """With the variant `outer`, it is what `model = torch.compile(model)` leaves under that name."""
        is_compiled = self.variant == "outer" and self.job.how.wrapper == "compile"
        return torch.compile(self.job.model) if is_compiled else self.job.model

    def write(self, directory: Path) -> None:
        job = self.job
        model = job.wrapped if self.variant.startswith("prefix") else self.model()
        state = {"model": model.state_dict(), "optimizer": job.optimizer.state_dict(), **job.other_state()}
        if self.variant == "numpy-state":
            state["numpy"] = np.random.get_state()
        options = {"old-container": {"_use_new_zipfile_serialization": False}, "protocol-4": {"pickle_protocol": 4}}
        if dist.get_rank() == 0 or self.variant == "rank-files":
            torch.save(state, directory / self.name, **options.get(self.variant, {}))  # type: ignore[arg-type]

    def read(self, directory: Path) -> None:
        job = self.job
        trust = {"weights_only": False} if job.how.trusted else {}
        # Before torch 2.1, neither `mmap` nor `assign` can be named.
        mmap, assign = ({name: True} if self.variant == name else {} for name in ("mmap", "assign"))
        state = torch.load(str(directory / self.name), **mmap, **trust)
        strict = not self.variant.endswith("lenient")
        self.model().load_state_dict(state["model"], strict=strict, **assign)
        if job.how.resume == "built-after-load":
            job.wrap_and_build()
        if self.weights_only:
            return
        if job.how.resume == "schedule-first":
            job.load_other_state(state)
        if job.how.resume != "schedule-alone":
            job.optimizer.load_state_dict(state["optimizer"])
        if job.how.resume != "schedule-first":
            job.load_other_state(state)


SAVERS: dict[str, Any] = {"dcp": ThroughDcp, "full": ThroughFullStateDicts, "file": ThroughTorchSave}
