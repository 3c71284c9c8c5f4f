"""The words for a search that kills a save at each of its file operations, or damages each file that it wrote."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from compat.model.history import Conduct, Step
from compat.worker.faults.watching import Operation
from compat.worker.records import Record

# `next-save` has no points of its own: after each kill, the restarted job must also save and load its next step.
Fault = Literal["kill", "next-save", "full-disk", "damage"]
FAULTS: tuple[Fault, ...] = get_args(Fault)
HARMS = ("remove", "empty", "cut", "flip", "zero", "swap")
POINTS = 200  # of one fault in one search. Above that, they are sampled evenly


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
    """What a program does when nothing strikes. It is seen twice, which tells the parts of names that vary."""

    operations: Sequence[Sequence[Operation]]  # of step 2
    checkpoints: Sequence[Path]  # of step 1. Damage is done to copies of the first
    later: Path  # the first of those, after step 2
    states: Sequence[Record]  # that the first holds, by rank


def fault_of(how: str) -> Fault:
    """That a point belongs to."""
    return "damage" if how in HARMS else "full-disk" if how == "full-disk" else "kill"
