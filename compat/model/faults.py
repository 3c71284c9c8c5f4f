"""Define the faults of `--fault`, and what the engine is given and finds out when it tries them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from compat.model.history import Conduct, Step
from compat.worker.faults.watcher import Operation
from compat.worker.records import Record

# `next-save` has no points of its own: after each kill, the restarted job must also save and load its next step.
Fault = Literal["kill", "next-save", "full-disk", "damage"]
FAULTS: tuple[Fault, ...] = get_args(Fault)
HARMS = ("remove", "empty", "cut", "flip", "zero", "swap")
POINTS = 200  # the most that one search tries for one fault; above that, they are sampled evenly


@dataclass(frozen=True)
class FaultHistory:
    """Step 1 is saved. Then the save of step 2 is stopped, or a file is damaged. Then the job restarts, and loads."""

    save: Step
    load: Step
    again: Step | None  # the restarted job's own save
    conduct: Conduct
    stops: bool  # whether saves are stopped at all


@dataclass(frozen=True)
class Survey:
    """A survey shows what a save does with no fault. It is made twice, to learn which parts of names vary."""

    operations: Sequence[Sequence[Operation]]  # the file operations of step 2, in each of the two saves
    checkpoints: Sequence[Path]  # the two folders of step 1; damage is done to copies of the first
    later: Path  # the first of those, after step 2
    states: Sequence[Record]  # what the first folder holds, for each rank


def fault_of(how: str) -> Fault:
    """Return the fault that a kind of stop or harm belongs to."""
    return "damage" if how in HARMS else "full-disk" if how == "full-disk" else "kill"
