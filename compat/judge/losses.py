"""Judge a restart against the saving run's own continuation, and name what was lost, not all that follows from it.

The weights and the optimiser's state must come back bit for bit. Anything else counts only if it changes a step.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from compat.judge.resumes import Resume
from compat.judge.states import show_number, why_unexamined
from compat.judge.traces import Trace
from compat.model.rehearsal import LOSSES, Loss, Lost
from compat.model.setup import Part
from compat.model.wording import count_of
from compat.worker.watching.trace import Role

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


def judge_resume(resume: Resume) -> Judgement:
    found = Judgement()
    found.losses += [*_restored(resume, found, "weights"), *_restored(resume, found, "optimizer")]
    for finder in (_schedule, _batches, _draws):
        found.losses += list(finder(resume, found))[:1]
    if resume.divergence and not found.losses:
        found.inferred.append(_explain(resume, resume.divergence))
        found.losses += found.inferred
    found.losses += list(_carried(resume, found))[:1]
    found.remarks += _remarks(resume, found)
    return found


def _restored(resume: Resume, found: Judgement, lost: Lost) -> Iterator[Loss]:
    roles: tuple[Role, ...] = ("weights", "partition") if lost == "weights" else ("optimizer",)
    part: Part = "weights" if lost == "weights" else "training"
    if not resume.splits_alike and "partition" in resume.run.roles.values():
        found.unexamined[part] = "each rank trains a flat part of the weights, which cannot be joined to compare"
        return
    difference = resume.state_difference(resume.first, "before", *roles)
    # What is shaped like the weights and changes no step is an average of them, and no moment.
    if lost == "optimizer" and resume.divergence and "optimizer" not in resume.run.roles.values():
        difference = resume.state_difference(resume.first, "before", "mirror")
    if difference:
        what = "weights and buffers" if lost == "weights" else "values of the optimiser's state"
        detail = f"when step {resume.first} begins, {difference.describe(what)}."
        yield Loss(lost=lost, rank=difference.rank, step=resume.first, detail=detail)
    elif why := why_unexamined(resume.run, resume.restart, resume.first, roles, bool(resume.divergence)):
        found.unexamined[part] = why


def _schedule(resume: Resume, found: Judgement) -> Iterator[Loss]:
    rank = resume.ranks[0]
    is_moved = bool(resume.differing(resume.first, rank, "scheduler"))
    is_held = bool(resume.run.values(resume.first, rank, "scheduler")) or _is_in_optimizer_state(resume)
    if "optimizer" in found.lost and is_held and not is_moved:  # the settings were lost with the optimiser
        return
    for step, rank in ((step, rank) for step in resume.steps for rank in resume.ranks):
        differing = resume.differing(step, rank, "schedule")
        if not (is_moved or resume.is_before_divergence(step)):
            return
        for name, (ours, theirs) in differing.items():
            # A number that a step of JAX is given may be no setting at all.
            if _setting_differs(ours, theirs) and (resume.shows_inside or resume.changes_a_step(step)):
                detail = _other_value(step, name, ours, theirs)
                yield Loss(lost="schedule", rank=rank, step=step, detail=detail)
    forecasts = resume.differing(resume.last + 1, rank, "forecast") if is_moved or not resume.divergence else {}
    for name, texts in forecasts.items():
        for ahead, (one, other) in enumerate(zip(*map(json.loads, texts), strict=False), 1):
            if _setting_differs(str(one), str(other)):
                detail = (
                    f"the scheduler is at another position. After step {resume.last} and {ahead:,} more of its own, "
                    f"{name} will be {other:.6g}, where the first run would have {one:.6g}."
                )
                yield Loss(lost="schedule", rank=rank, step=resume.last + 1, detail=detail)


def _is_in_optimizer_state(resume: Resume) -> bool:
    """Return whether the schedule is kept by the optimiser itself, as optax and Keras do."""
    moments = resume.run.state(resume.first, resume.ranks[0], "before", "optimizer")
    stems = {re.split(r"[. ]", name)[0] for name in moments}
    settings = resume.run.state(resume.first, resume.ranks[0], "before", "schedule")
    return bool(settings) and all(re.split(r"[. ]", name)[0] in stems and re.search("[. ]", name) for name in settings)


def _batches(resume: Resume, found: Judgement) -> Iterator[Loss]:
    if not resume.splits_alike:
        yield from _global_batches(resume)
        return
    for step, rank in ((step, rank) for step in resume.steps for rank in resume.ranks):
        ours, theirs = resume.run.values(step, rank, "data"), resume.restart.values(step, rank, "data")
        if sorted(ours.values()) != sorted(theirs.values()) and resume.changes_a_step(step):
            yield from _other_batch(resume, found, step, rank, theirs)
            if not found.losses and resume.is_before_divergence(step):  # later inputs only follow from these
                return


def _global_batches(resume: Resume) -> Iterator[Loss]:
    for step in filter(resume.is_before_divergence, resume.steps):
        ours, theirs = resume.run.rows(step), resume.restart.rows(step)
        if ours != theirs and resume.changes_a_step(step):
            detail = (
                f"over all ranks and devices, step {step} got another batch. Its inputs have "
                f"{len(ours & theirs):,} of the {count_of(len(ours), 'distinct row')} that the first run's had."
            )
            yield Loss(lost="data", step=step, detail=detail)


def _other_batch(resume: Resume, found: Judgement, step: int, rank: int, batch: Mapping[str, str]) -> Iterator[Loss]:
    """Tell other data from the right data with other noise, and from inputs that other weights computed."""
    if again := next(resume.run.steps_with(batch, rank), None):
        detail = f"step {step} got the batch of step {again}. The position in the data is not restored."
        yield Loss(lost="data", rank=rank, step=step, detail=detail)
    elif not resume.is_before_divergence(step):
        return
    elif step == resume.first and set() < set(batch.values()) < set(resume.run.values(step, rank, "data").values()):
        detail = f"step {step} lacks the gradients of the batches that came before the save."
        cure = "To fix it, save right after an update, and not while gradients accumulate."
        yield Loss(lost="optimizer", rank=rank, step=step, detail=detail, cure=cure)
    elif not _shares_data(resume, step, rank):
        detail = f"step {step} got another batch than in the first run. The order of the data is not restored."
        yield Loss(lost="data", rank=rank, step=step, detail=detail)
    elif moved := _lost_generators(resume, step, rank):
        is_sampler = not NOISE_GENERATOR.search(moved[0]) and _has_restored_generator(resume, step, rank)
        what = "another batch" if is_sampler else "the right data with other noise"
        detail = f"step {step} got {what}, since {moved[0]} is in another state."
        yield Loss(lost="data" if is_sampler else "random", rank=rank, step=step, detail=detail)
    elif not found.losses and not resume.state_difference(resume.first, "before", "helper"):
        yield _other_input(resume, step, rank)


def _other_input(resume: Resume, step: int, rank: int) -> Loss:
    """Tell a second source of data, whose batches come again, from a state that each step hands to the next."""
    # A step of JAX may be given frozen weights, under any name.
    frozen = (name for name in resume.differing(step, rank, "data") if not resume.moves(name, step, rank))
    if name := next((name for name in frozen if name in resume.run.at(step, rank).before), None):
        detail = f"when step {step} begins, {name} has other values, and it is the same in every step."
        return Loss(lost="weights", rank=rank, step=step, detail=detail)
    later = {name: theirs for name, (_, theirs) in resume.differing(step + 1, rank, "data").items()}
    if any(next(resume.run.steps_with({name: text}, rank), None) for name, text in later.items()) or not later:
        return Loss(lost="data", rank=rank, step=step, detail=f"step {step} got a batch that differs in part.")
    detail = f"step {step} got the right data, but another input differs, such as a state from the step before."
    return Loss(lost="other", rank=rank, step=step, detail=detail)


def _shares_data(resume: Resume, step: int, rank: int) -> bool:
    """Return whether an input or an array of the loop is new in this step, and the same in both launches."""

    def digests(trace: Trace, at: int, role: Role) -> set[str]:
        return {each for text in trace.values(at, rank, role).values() for each in text.split()}

    roles: tuple[Role, ...] = ("data", "witness")
    return any(
        digests(resume.run, step, role) & digests(resume.restart, step, role) - neighbours
        for role in roles
        if (neighbours := digests(resume.run, step + 1, role) | digests(resume.run, step - 1, role))
    )


def _lost_generators(resume: Resume, step: int, rank: int) -> list[str]:
    differing = resume.differing(step, rank, "random", "generator")
    return [name.removesuffix(" at the update") for name in differing if resume.moves(name, step, rank)]


def _has_restored_generator(resume: Resume, step: int, rank: int) -> bool:
    same = resume.run.values(step, rank, "generator").items() & resume.restart.values(step, rank, "generator").items()
    return any(resume.moves(name, step, rank) for name, _ in same)


def _draws(resume: Resume, found: Judgement) -> Iterator[Loss]:
    if "random" in found.lost:
        return
    for step in filter(resume.changes_a_step, filter(resume.is_before_divergence, resume.steps)):
        if not resume.splits_alike and (drawn := resume.run.values(step, resume.ranks[0], "random")):
            moving = [name for name in drawn if resume.moves(name, step, resume.ranks[0])]
            # A key of JAX that is shared by all devices gives the same numbers however they are split.
            if own := [n for n in moving if n.endswith("generator") or n in resume.differing(step, 0, "random")]:
                detail = f"step {step} draws from {own[0]}, which gives other numbers on other ranks or devices."
                yield Loss(lost="random", step=step, detail=detail)
        for rank in resume.ranks if resume.splits_alike else ():
            for name in resume.differing(step, rank, "random"):
                if resume.moves(name, step, rank):
                    detail = f"step {step} draws other random numbers, since {name} is in another state."
                    yield Loss(lost="random", rank=rank, step=step, detail=detail)
    if {"weights", "data"} <= set(found.lost) and resume.step_with_same_weights == 1:
        for name in _lost_generators(resume, resume.first, resume.ranks[0]):
            yield Loss(lost="random", step=resume.first, detail=f"{name} starts over with all the rest.")


def _explain(resume: Resume, step: int) -> Loss:
    """Name the likeliest cause of a step that differs although its state, settings and batch are the same."""
    if helper := resume.state_difference(resume.first, "before", "helper"):
        detail = f"when step {resume.first} begins, {helper.describe('weights that a step uses')}."
        return Loss(lost="weights", rank=helper.rank, step=resume.first, detail=detail)
    is_forward = resume.loss_differs(step) or resume.run.loss(step) is None
    for rank in resume.ranks:
        for name, (ours, theirs) in resume.differing(step, rank, "counter").items():
            has_keys = bool(resume.run.values(step, rank, "random"))
            has_batch = bool(resume.run.values(step, rank, "data"))
            lost: Lost = "random" if has_keys and has_batch else "data"
            if not resume.loss_differs(step):
                lost = "schedule" if "optimizer" in resume.run.roles.values() else "optimizer"
            detail = _other_value(step, f"the counter {name}", ours, theirs)
            return Loss(lost=lost, rank=rank, step=step, detail=detail)
        for _, (_, mode) in resume.differing(step, rank, "mode").items():
            detail = f"the model is {'' if mode == 'True' else 'not '}in training mode in step {step}."
            cure = f"To fix it, call `model.{'eval' if mode == 'True' else 'train'}()` after the load."
            return Loss(lost="other", rank=rank, step=step, detail=detail, cure=cure)
        for name in (*_lost_generators(resume, step, rank), *resume.differing(step, rank, "random")):
            detail = f"step {step} draws other random numbers, since {name} is in another state."
            return Loss(lost="random", rank=rank, step=step, detail=detail)
        for name in resume.differing(step, rank, "loop batch"):
            detail = f"in step {step}, the loop's {name} is another than in the first run."
            return Loss(lost="data", rank=rank, step=step, detail=detail)
    if "partition" in resume.restart.roles.values() and "partition" not in resume.run.roles.values():
        detail = "the optimiser updates tensors that are no longer the model's, so the model does not train."
        cure = "To fix it, load into the parameters that exist, without `assign=True`, or build the optimiser after."
        return Loss(lost="optimizer", step=resume.first, detail=detail, cure=cure)
    if not is_forward and not {"optimizer", "mirror", "schedule"} & set(resume.run.roles.values()):
        detail = f"step {step} has the same weights, batch and loss, and yet its update is another."
        return Loss(lost="optimizer", step=step, detail=detail)
    # Only torch's optimisers show their settings. Those of optax and Keras are compiled into the step.
    if not is_forward and not resume.shows_inside:
        detail = f"step {step} has the same state, batch and loss, and yet its update is another."
        return Loss(lost="schedule", step=step, detail=detail)
    if carried := resume.state_difference(resume.first, "before", "carried", "mirror"):
        detail = f"when step {resume.first} begins, {carried.describe('values that a step passes on')}."
        return Loss(lost="other", rank=carried.rank, step=resume.first, detail=detail)
    one, other = resume.run.loss(step), resume.restart.loss(step)
    if one and other and one != other and math.frexp(other / one)[0] == 0.5:
        detail = f"step {step} has {other / one:g} times the loss, as when the scale of a `GradScaler` is lost."
        cure = "To fix it, save the scaler's `state_dict()`, and load it on a restart."
        return Loss(lost="other", step=step, detail=detail, cure=cure)
    result = f"its loss is {other!r} in place of {one!r}" if resume.loss_differs(step) else "its update is another"
    beyond = "" if resume.rounds_alike else ", beyond the tolerance"
    detail = f"step {step} has the same state, settings and inputs as far as they are seen, and yet {result}{beyond}."
    return Loss(lost="other", step=step, detail=detail)


def _carried(resume: Resume, found: Judgement) -> Iterator[Loss]:
    """Yield a loss of what a step of JAX passes on without depending on it, such as an average."""
    roles: tuple[Role, ...] = ("carried",) if resume.divergence else ("carried", "mirror", "counter")
    difference = resume.state_difference(resume.first, "before", *roles)
    if difference and difference.differing and {"weights", "optimizer", "other"}.isdisjoint(found.lost):
        detail = f"when step {resume.first} begins, {difference.describe('values that a step passes on')}."
        yield Loss(lost="other", rank=difference.rank, step=resume.first, detail=detail)


def _remarks(resume: Resume, found: Judgement) -> Iterator[str]:
    if resume.divergence or found.losses:
        return
    names = {name for rank in resume.ranks for name in _lost_generators(resume, resume.first, rank)}
    if names and resume.splits_alike:
        yield f"The state of {' and '.join(sorted(names))} differs after the restart, but no step changes with it."
    if resume.state_difference(resume.first, "before", "metric"):
        yield "The metrics that a step adds to start again after the restart. No step depends on them."
    if not resume.rounds_alike and any(resume.state_difference(step, "after", "weights") for step in resume.steps):
        yield "Some weights drift beyond the tolerance while the losses stay within it, as rounding can make them."


def _setting_differs(one: str, other: str) -> bool:
    try:
        return not math.isclose(float(one), float(other), rel_tol=SETTING_TOLERANCE) and one != other
    except ValueError:  # a list, or a digest
        return one != other


def _other_value(step: int, name: str, ours: str, theirs: str) -> str:
    return f"step {step} has {name} at {show_number(theirs)}, where the first run had {show_number(ours)}."
