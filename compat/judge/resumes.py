"""Judge a restart against the saving run's own continuation, and name what was lost, not all that follows from it.

The weights and the optimiser's state must come back bit for bit. Anything else counts only if it changes a step.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from compat.judge.arrays import Tolerance
from compat.judge.states import StateDifference, show_number, state_difference, why_unexamined
from compat.judge.traces import Trace, When
from compat.model.rehearsal import LOSSES, Loss, Lost
from compat.model.setup import Part
from compat.model.wording import count_of
from compat.worker.watching.trace import Role

# Another stack or topology rounds differently. Our own trainers allow their next step the same.
STEP_TOLERANCE: Tolerance = (1e-4, 1e-6)
SETTING_TOLERANCE = 1e-9
NOISE_GENERATOR = re.compile(r"(?i)noise|latent|mask|drop|aug|torch's")


@dataclass
class Judgement:
    losses: list[Loss] = field(default_factory=list)
    inferred: list[Loss] = field(default_factory=list)  # these are among the losses, and rest on the steps' results
    remarks: list[str] = field(default_factory=list)
    unexamined: dict[Part, str] = field(default_factory=dict)  # it says why

    @property
    def lost(self) -> tuple[Lost, ...]:
        return tuple(name for name in LOSSES if any(loss.lost == name for loss in self.losses))


@dataclass(frozen=True)
class Resume:
    """A resume sets the steps of a restart beside those of the run that saved."""

    run: Trace
    restart: Trace
    first: int  # the first step after the save
    last: int  # the last that both have finished
    rounds_alike: bool = True  # the stack and the topology are the same
    splits_alike: bool = True  # each rank and device gets the same part of the batch

    def judge(self) -> Judgement:
        found = Judgement()
        found.losses += [*self._restored(found, "weights"), *self._restored(found, "optimizer")]
        for finder in (self._schedule, self._batches, self._draws):
            found.losses += list(finder(found))[:1]
        if self.divergence and not found.losses:
            found.inferred.append(self._explain(self.divergence))
            found.losses += found.inferred
        found.losses += list(self._carried(found))[:1]
        found.remarks += self._remarks(found)
        return found

    @cached_property
    def steps(self) -> list[int]:
        """Return the steps that were read. The others differ in nothing that an earlier one does not."""
        return sorted(step for step in self.run.steps if self.first <= step <= self.last)

    @property
    def ranks(self) -> list[int]:
        return [rank for rank in self.restart.ranks if rank in self.run.ranks]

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
            is_true_loss = "mode" in self.run.roles.values()
            differing = (s for s in self.steps if (is_true_loss and self._loss_differs(s)) or self._update_differs(s))
            return next(differing, None)
        # Adam makes whole steps out of rounding where a gradient is zero, and a loss may be a sum over one rank's rows.
        # So neither the weights nor the loss alone show that a run on other devices goes another way.
        drifted = next((step for step in self.steps if self._state_difference(step, "after", "weights")), None)
        is_weighed = any(self.restart.state(step, self.ranks[0], "after", "weights") for step in self.steps)
        if not drifted and is_weighed:
            return None
        if self.run.loss(self.first) is None or self.restart.loss(self.first) is None:
            return drifted
        return next((step for step in range(self.first, (drifted or self.first) + 2) if self._loss_differs(step)), None)

    def _loss_differs(self, step: int) -> bool:
        if self.rounds_alike:
            return any(repr(self.run.at(step, r).losses) != repr(self.restart.at(step, r).losses) for r in self.ranks)
        one, other = self.run.loss(step), self.restart.loss(step)
        relative, absolute = STEP_TOLERANCE
        if one is None or other is None or step > self.last or repr(one) == repr(other):
            return False
        return not math.isclose(one, other, rel_tol=relative, abs_tol=absolute)

    def _update_differs(self, step: int) -> bool:
        samples = any(self._differing(step + 1, rank, "sample") for rank in self.ranks)
        return samples or bool(self._state_difference(step, "after", "weights", "partition"))

    def _changes_a_step(self, step: int) -> bool:
        return bool(self.divergence) or self._loss_differs(step)

    def _is_before_divergence(self, step: int) -> bool:
        return not self.divergence or step <= self.divergence

    def _differing(self, step: int, rank: int, *roles: Role) -> dict[str, tuple[str, str]]:
        """Return the values that both launches noted, and that differ."""
        ours, theirs = self.run.values(step, rank, *roles), self.restart.values(step, rank, *roles)
        return {name: (text, theirs[name]) for name, text in ours.items() if theirs.get(name, text) != text}

    def _moves(self, name: str, step: int, rank: int) -> bool:
        texts = {self.run.at(each, rank).values.get(name) for each in (step - 1, step, step + 1)}
        return len(texts - {None}) > 1

    def _state_difference(self, step: int, when: When, *roles: Role) -> StateDifference | None:
        tolerance = None if when == "before" or self.rounds_alike else STEP_TOLERANCE
        return state_difference(self.run, self.restart, (step, when), roles, self.splits_alike, tolerance)

    def _restored(self, found: Judgement, lost: Lost) -> Iterator[Loss]:
        roles: tuple[Role, ...] = ("weights", "partition") if lost == "weights" else ("optimizer",)
        part: Part = "weights" if lost == "weights" else "training"
        if not self.splits_alike and "partition" in self.run.roles.values():
            found.unexamined[part] = "each rank trains a flat part of the weights, which cannot be joined to compare"
            return
        difference = self._state_difference(self.first, "before", *roles)
        # What is shaped like the weights and changes no step is an average of them, and no moment.
        if lost == "optimizer" and self.divergence and "optimizer" not in self.run.roles.values():
            difference = self._state_difference(self.first, "before", "mirror")
        if difference:
            what = "weights and buffers" if lost == "weights" else "values of the optimiser's state"
            detail = f"when step {self.first} begins, {difference.describe(what)}."
            yield Loss(lost=lost, rank=difference.rank, step=self.first, detail=detail)
        elif why := why_unexamined(self.run, self.restart, self.first, roles, bool(self.divergence)):
            found.unexamined[part] = why

    def _schedule(self, found: Judgement) -> Iterator[Loss]:
        rank = self.ranks[0]
        is_moved = bool(self._differing(self.first, rank, "scheduler"))
        is_held = bool(self.run.values(self.first, rank, "scheduler")) or self._is_in_optimizer_state()
        if "optimizer" in found.lost and is_held and not is_moved:  # the settings were lost with the optimiser
            return
        for step, rank in ((step, rank) for step in self.steps for rank in self.ranks):
            differing = self._differing(step, rank, "schedule")
            if not (is_moved or self._is_before_divergence(step)):
                return
            for name, (ours, theirs) in differing.items():
                if _setting_differs(ours, theirs) and self._changes_a_step(step) | name.startswith("`"):
                    detail = _other_value(step, name, ours, theirs)
                    yield Loss(lost="schedule", rank=rank, step=step, detail=detail)
        forecasts = self._differing(self.last + 1, rank, "forecast") if is_moved or not self.divergence else {}
        for name, texts in forecasts.items():
            for ahead, (one, other) in enumerate(zip(*map(json.loads, texts), strict=False), 1):
                if _setting_differs(str(one), str(other)):
                    detail = (
                        f"the scheduler is at another position. After step {self.last} and {ahead:,} more of its own, "
                        f"{name} will be {other:.6g}, where the first run would have {one:.6g}."
                    )
                    yield Loss(lost="schedule", rank=rank, step=self.last + 1, detail=detail)

    def _is_in_optimizer_state(self) -> bool:
        """Return whether the schedule is kept by the optimiser itself, as optax and Keras do."""
        moments = self.run.state(self.first, self.ranks[0], "before", "optimizer")
        stems = {re.split(r"[. ]", name)[0] for name in moments}
        settings = self.run.state(self.first, self.ranks[0], "before", "schedule")
        return bool(settings) and all(
            re.split(r"[. ]", name)[0] in stems and re.search("[. ]", name) for name in settings
        )

    def _batches(self, found: Judgement) -> Iterator[Loss]:
        if not self.splits_alike:
            yield from self._global_batches()
            return
        for step, rank in ((step, rank) for step in self.steps for rank in self.ranks):
            ours, theirs = self.run.values(step, rank, "data"), self.restart.values(step, rank, "data")
            if sorted(ours.values()) != sorted(theirs.values()) and self._changes_a_step(step):
                yield from self._other_batch(found, step, rank, theirs)
                if found.losses or not self._is_before_divergence(step):
                    continue
                return

    def _global_batches(self) -> Iterator[Loss]:
        for step in filter(self._is_before_divergence, self.steps):
            ours, theirs = self.run.rows(step), self.restart.rows(step)
            if ours != theirs and self._changes_a_step(step):
                detail = (
                    f"over all ranks and devices, step {step} got another batch. Its inputs have "
                    f"{len(ours & theirs):,} of the {count_of(len(ours), 'distinct row')} that the first run's had."
                )
                yield Loss(lost="data", step=step, detail=detail)

    def _other_batch(self, found: Judgement, step: int, rank: int, batch: Mapping[str, str]) -> Iterator[Loss]:
        """Tell other data from the right data with other noise, and from inputs that other weights computed."""
        if again := next(self.run.steps_with(batch, rank), None):
            detail = f"step {step} got the batch of step {again}. The position in the data is not restored."
            yield Loss(lost="data", rank=rank, step=step, detail=detail)
        elif not self._is_before_divergence(step):
            return
        elif step == self.first and set() < set(batch.values()) < set(self.run.values(step, rank, "data").values()):
            detail = f"step {step} lacks the gradients of the batches that came before the save."
            cure = "To fix it, save right after an update, and not while gradients accumulate."
            yield Loss(lost="optimizer", rank=rank, step=step, detail=detail, cure=cure)
        elif not (is_partly_same := self._shares_data(step, rank)):
            detail = f"step {step} got another batch than in the first run. The order of the data is not restored."
            yield Loss(lost="data", rank=rank, step=step, detail=detail)
        elif moved := self._lost_generators(step, rank):
            is_sampler = not NOISE_GENERATOR.search(moved[0]) and self._has_restored_generator(step, rank)
            what = "another batch" if is_sampler else "the right data with other noise"
            detail = f"step {step} got {what}, since {moved[0]} is in another state."
            yield Loss(lost="data" if is_sampler else "random", rank=rank, step=step, detail=detail)
        elif is_partly_same and not found.losses and not self._state_difference(self.first, "before", "helper"):
            yield self._other_input(step, rank)

    def _other_input(self, step: int, rank: int) -> Loss:
        """Tell a second source of data, whose batches come again, from a state that each step hands to the next."""
        # A step of JAX may be given frozen weights, under any name.
        frozen = (name for name in self._differing(step, rank, "data") if not self._moves(name, step, rank))
        if name := next((name for name in frozen if name in self.run.at(step, rank).before), None):
            detail = f"when step {step} begins, {name} has other values, and it is the same in every step."
            return Loss(lost="weights", rank=rank, step=step, detail=detail)
        later = {name: theirs for name, (_, theirs) in self._differing(step + 1, rank, "data").items()}
        if any(next(self.run.steps_with({name: text}, rank), None) for name, text in later.items()) or not later:
            return Loss(lost="data", rank=rank, step=step, detail=f"step {step} got a batch that differs in part.")
        detail = f"step {step} got the right data, but another input differs, such as a state from the step before."
        return Loss(lost="other", rank=rank, step=step, detail=detail)

    def _shares_data(self, step: int, rank: int) -> bool:
        """Return whether an input or an array of the loop is new in this step, and the same in both launches."""

        def digests(trace: Trace, at: int, role: Role) -> set[str]:
            return {each for text in trace.values(at, rank, role).values() for each in text.split()}

        roles: tuple[Role, ...] = ("data", "witness")
        return any(
            digests(self.run, step, role) & digests(self.restart, step, role) - neighbours
            for role in roles
            if (neighbours := digests(self.run, step + 1, role) | digests(self.run, step - 1, role))
        )

    def _lost_generators(self, step: int, rank: int) -> list[str]:
        differing = self._differing(step, rank, "random", "generator")
        return [name.removesuffix(" at the update") for name in differing if self._moves(name, step, rank)]

    def _has_restored_generator(self, step: int, rank: int) -> bool:
        same = self.run.values(step, rank, "generator").items() & self.restart.values(step, rank, "generator").items()
        return any(self._moves(name, step, rank) for name, _ in same)

    def _draws(self, found: Judgement) -> Iterator[Loss]:
        if "random" in found.lost or not self.divergence:
            return
        for step in filter(self._is_before_divergence, self.steps):
            if not self.splits_alike and (drawn := self.run.values(step, self.ranks[0], "random")):
                moving = [name for name in drawn if self._moves(name, step, self.ranks[0])]
                # A key of JAX that is shared by all devices gives the same numbers however they are split.
                if own := [n for n in moving if n.endswith("generator") or n in self._differing(step, 0, "random")]:
                    detail = f"step {step} draws from {own[0]}, which gives other numbers on other ranks or devices."
                    yield Loss(lost="random", step=step, detail=detail)
            for rank in self.ranks if self.splits_alike else ():
                for name in self._differing(step, rank, "random"):
                    if self._moves(name, step, rank):
                        detail = f"step {step} draws other random numbers, since {name} is in another state."
                        yield Loss(lost="random", rank=rank, step=step, detail=detail)
        if {"weights", "data"} <= set(found.lost) and self.step_with_same_weights == 1:
            for name in self._lost_generators(self.first, self.ranks[0]):
                yield Loss(lost="random", step=self.first, detail=f"{name} starts over with all the rest.")

    def _explain(self, step: int) -> Loss:
        """Name the likeliest cause of a step that differs although its state, settings and batch are the same."""
        if helper := self._state_difference(self.first, "before", "helper"):
            detail = f"when step {self.first} begins, {helper.describe('weights that a step uses')}."
            return Loss(lost="weights", rank=helper.rank, step=self.first, detail=detail)
        is_forward = self._loss_differs(step) or self.run.loss(step) is None
        for rank in self.ranks:
            for name, (ours, theirs) in self._differing(step, rank, "counter").items():
                has_keys = bool(self.run.values(step, rank, "random"))
                has_batch = bool(self.run.values(step, rank, "data"))
                lost: Lost = "random" if has_keys and has_batch else "data"
                if not self._loss_differs(step):
                    lost = "schedule" if "optimizer" in self.run.roles.values() else "optimizer"
                detail = _other_value(step, f"the counter {name}", ours, theirs)
                return Loss(lost=lost, rank=rank, step=step, detail=detail)
            for _, (_, mode) in self._differing(step, rank, "mode").items():
                detail = f"the model is {'' if mode == 'True' else 'not '}in training mode in step {step}."
                cure = f"To fix it, call `model.{'eval' if mode == 'True' else 'train'}()` after the load."
                return Loss(lost="other", rank=rank, step=step, detail=detail, cure=cure)
            for name in (*self._lost_generators(step, rank), *self._differing(step, rank, "random")):
                detail = f"step {step} draws other random numbers, since {name} is in another state."
                return Loss(lost="random", rank=rank, step=step, detail=detail)
            for name in self._differing(step, rank, "loop batch"):
                detail = f"in step {step}, the loop's {name} is another than in the first run."
                return Loss(lost="data", rank=rank, step=step, detail=detail)
        if "partition" in self.restart.roles.values() and "partition" not in self.run.roles.values():
            detail = "the optimiser updates tensors that are no longer the model's, so the model does not train."
            cure = (
                "To fix it, load into the parameters that exist, without `assign=True`, or build the optimiser after."
            )
            return Loss(lost="optimizer", step=self.first, detail=detail, cure=cure)
        if not is_forward and not {"optimizer", "mirror", "schedule"} & set(self.run.roles.values()):
            detail = f"step {step} has the same weights, batch and loss, and yet its update is another."
            return Loss(lost="optimizer", step=step, detail=detail)
        # Only torch's optimisers show their settings. Those of optax and Keras are compiled into the step.
        if not is_forward and "mode" not in self.run.roles.values():
            detail = f"step {step} has the same state, batch and loss, and yet its update is another."
            return Loss(lost="schedule", step=step, detail=detail)
        if carried := self._state_difference(self.first, "before", "carried", "mirror"):
            detail = f"when step {self.first} begins, {carried.describe('values that a step passes on')}."
            return Loss(lost="other", rank=carried.rank, step=self.first, detail=detail)
        one, other = self.run.loss(step), self.restart.loss(step)
        if one and other and one != other and math.frexp(other / one)[0] == 0.5:
            detail = f"step {step} has {other / one:g} times the loss, as when the scale of a `GradScaler` is lost."
            cure = "To fix it, save the scaler's `state_dict()`, and load it on a restart."
            return Loss(lost="other", step=step, detail=detail, cure=cure)
        result = f"its loss is {other!r} in place of {one!r}" if self._loss_differs(step) else "its update is another"
        beyond = "" if self.rounds_alike else ", beyond the tolerance"
        detail = (
            f"step {step} has the same state, settings and inputs as far as they are seen, and yet {result}{beyond}."
        )
        return Loss(lost="other", step=step, detail=detail)

    def _carried(self, found: Judgement) -> Iterator[Loss]:
        """Yield a loss of what a step of JAX passes on without depending on it, such as an average."""
        roles: tuple[Role, ...] = ("carried",) if self.divergence else ("carried", "mirror", "counter")
        difference = self._state_difference(self.first, "before", *roles)
        if difference and difference.differing and {"weights", "optimizer", "other"}.isdisjoint(found.lost):
            detail = f"when step {self.first} begins, {difference.describe('values that a step passes on')}."
            yield Loss(lost="other", rank=difference.rank, step=self.first, detail=detail)

    def _remarks(self, found: Judgement) -> Iterator[str]:
        if self.divergence or found.losses:
            return
        names = {name for rank in self.ranks for name in self._lost_generators(self.first, rank)}
        if names and self.splits_alike:
            yield f"The state of {' and '.join(sorted(names))} differs after the restart, but no step changes with it."
        if self._state_difference(self.first, "before", "metric"):
            yield "The metrics that a step adds to start again after the restart. No step depends on them."
        if not self.rounds_alike and any(self._state_difference(step, "after", "weights") for step in self.steps):
            yield "Some weights drift beyond the tolerance while the losses stay within it, as rounding can make them."


def _setting_differs(one: str, other: str) -> bool:
    try:
        return not math.isclose(float(one), float(other), rel_tol=SETTING_TOLERANCE) and one != other
    except ValueError:  # a list, or a digest
        return one != other


def _other_value(step: int, name: str, ours: str, theirs: str) -> str:
    return f"step {step} has {name} at {show_number(theirs)}, where the first run had {show_number(ours)}."
