"""Set the steps of a restart beside those of the run that saved, and find where the two part."""

import math
from dataclasses import dataclass
from functools import cached_property

from compat.judge.arrays import Tolerance
from compat.judge.states import StateDifference, state_difference
from compat.judge.traces import Trace, When
from compat.worker.watching.trace import Role

# Another stack or topology rounds differently. Our own trainers allow their next step the same.
STEP_TOLERANCE: Tolerance = (1e-4, 1e-6)


@dataclass(frozen=True)
class Resume:
    """A resume sets the steps of a restart beside those of the run that saved."""

    run: Trace
    restart: Trace
    first: int  # the first step after the save
    last: int  # the last that both have finished
    rounds_alike: bool = True  # the stack and the topology are the same
    splits_alike: bool = True  # each rank and device gets the same part of the batch

    @cached_property
    def steps(self) -> list[int]:
        """Return the steps that were read. The others differ in nothing that an earlier one does not."""
        return sorted(step for step in self.run.steps if self.first <= step <= self.last)

    @property
    def ranks(self) -> list[int]:
        return [rank for rank in self.restart.ranks if rank in self.run.ranks]

    @property
    def shows_inside(self) -> bool:
        """Return whether a step's own loss and settings were seen, as in torch, and not only its arguments."""
        return "mode" in self.run.roles.values()

    @cached_property
    def step_with_same_weights(self) -> int | None:
        """Return the step of the first run that began with the weights with which the restart begins."""
        sample = self.restart.values(self.first, self.ranks[0], "sample")
        return next(self.run.steps_with(sample, self.ranks[0]), None)

    @cached_property
    def divergence(self) -> int | None:
        """Return the first step that gives another loss or leaves other weights."""
        if self.rounds_alike:
            # What a step of JAX returns as its loss may be a running sum, which is a metric.
            differing = (
                s for s in self.steps if (self.shows_inside and self.loss_differs(s)) or self._update_differs(s)
            )
            return next(differing, None)
        # Adam makes whole steps out of rounding where a gradient is zero, and a loss may be a sum over one rank's rows.
        # So neither the weights nor the loss alone show that a run on other devices goes another way.
        drifted = next((step for step in self.steps if self.state_difference(step, "after", "weights")), None)
        is_weighed = any(self.restart.state(step, self.ranks[0], "after", "weights") for step in self.steps)
        if not drifted and is_weighed:
            return None
        if self.run.loss(self.first) is None or self.restart.loss(self.first) is None:
            return drifted
        return next((step for step in range(self.first, (drifted or self.first) + 2) if self.loss_differs(step)), None)

    def loss_differs(self, step: int) -> bool:
        if self.rounds_alike:
            return any(repr(self.run.at(step, r).losses) != repr(self.restart.at(step, r).losses) for r in self.ranks)
        one, other = self.run.loss(step), self.restart.loss(step)
        relative, absolute = STEP_TOLERANCE
        if one is None or other is None or step > self.last or repr(one) == repr(other):
            return False
        return not math.isclose(one, other, rel_tol=relative, abs_tol=absolute)

    def _update_differs(self, step: int) -> bool:
        samples = any(self.differing(step + 1, rank, "sample") for rank in self.ranks)
        return samples or bool(self.state_difference(step, "after", "weights", "partition"))

    def changes_a_step(self, step: int) -> bool:
        return bool(self.divergence) or self.loss_differs(step)

    def is_before_divergence(self, step: int) -> bool:
        return not self.divergence or step <= self.divergence

    def differing(self, step: int, rank: int, *roles: Role) -> dict[str, tuple[str, str]]:
        """Return the values that both launches noted, and that differ."""
        ours, theirs = self.run.values(step, rank, *roles), self.restart.values(step, rank, *roles)
        return {name: (text, theirs[name]) for name, text in ours.items() if theirs.get(name, text) != text}

    def moves(self, name: str, step: int, rank: int) -> bool:
        texts = {self.run.at(each, rank).values.get(name) for each in (step - 1, step, step + 1)}
        return len(texts - {None}) > 1

    def state_difference(self, step: int, when: When, *roles: Role) -> StateDifference | None:
        tolerance = None if when == "before" or self.rounds_alike else STEP_TOLERANCE
        return state_difference(self.run, self.restart, (step, when), roles, self.splits_alike, tolerance)
