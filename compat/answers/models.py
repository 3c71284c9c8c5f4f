"""Answer for one model of a registry, or count what all the measured models lose."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from compat.answers.answer import WORST_FIRST, Answer, Census, Loss, PartWord, part_words
from compat.findings.known import known_findings
from compat.model.architectures import Architecture, type_of
from compat.model.measurements import Batch, Place, Verdicts
from compat.model.setup import Part
from compat.model.verdicts import NOT_MEASURED, Verdict
from compat.subjects.stored import stored_setups
from compat.subjects.workloads import catalog

LOSSES_WORST_FIRST: tuple[Loss, ...] = ("weights", "error", "training", "continuation", "unknown", "nothing")
LOUD: tuple[Verdict, ...] = ("save-error", "load-error", "crash")


def loss_of(verdicts: Verdicts) -> Loss:
    parts = verdicts.parts
    if not parts or set(parts.values()) & set(NOT_MEASURED):
        return "unknown"
    if _error_in([verdicts]):
        return "error"
    return next(
        (part for part in parts if parts[part] == "corrupt"), "continuation" if verdicts.findings else "nothing"
    )


def _error_in(measured: Iterable[Verdicts]) -> Verdict | None:
    """Return the error that a resume meets. What it would have lost silently after that error shows in the parts."""
    return next((each for verdicts in measured for each in verdicts.parts.values() if each in LOUD), None)


def census_of(measured: Mapping[str, Verdicts]) -> Census:
    """Count each type of model once, by the worst of its classes."""
    losses = ((type_of(member), loss_of(verdicts)) for member, verdicts in measured.items())
    worst_last = sorted(losses, key=lambda pair: -LOSSES_WORST_FIRST.index(pair[1]))
    counts = Counter(dict(worst_last).values())
    return tuple((loss, counts[loss]) for loss in LOSSES_WORST_FIRST if counts[loss])


def with_model(
    general: Answer,
    model: Architecture | None,
    of_run: Mapping[str, Verdicts],
    swept: Callable[[Architecture], Mapping[str, Verdicts]],
) -> Answer:
    """Narrow an answer to a model by the run's measurements, or else the sweep's, or else the workload's own.

    With no model, count them all.
    """
    if not model:
        return replace(general, census=census_of(of_run))
    measured = {member: of_run[member] for member in model.among(list(of_run))} or swept(model)
    if not measured and (member := own_member(general.workload, model)):
        return _answer_for_own_model(general, model, member)
    return answer_for_model(general, model, measured)


def own_member(workload: str, model: Architecture) -> str | None:
    """Return the TYPE.CLASS that the workload itself trains, if it is of this model's type."""
    member = catalog().workloads[workload].model_member
    return member if member and model.among([member]) else None


def _answer_for_own_model(general: Answer, model: Architecture, member: str) -> Answer:
    """The workload's measurements are this model's, so only the findings of other models go."""
    kept = tuple(name for name in general.findings if _holds_for(name, model, is_measured=True))
    return replace(
        general,
        findings=kept,
        risks=tuple(risk for risk in general.risks if risk.finding in kept),
        model=model.type,
        classes=(member.partition(".")[2],) if general.measured_on else (),
        is_own_model=True,
    )


def answer_for_model(general: Answer, model: Architecture, measured: Mapping[str, Verdicts]) -> Answer:
    """Narrow a workload's answer to the measured classes that speak for a model.

    What fails with the workload's own model is taken to fail with any.
    """
    members = list(measured)
    parts = [part for part, _ in general.parts]
    by_member = [part_words(measured[member].parts, parts) for member in members] or [part_words({}, parts)]
    words: dict[Part, PartWord] = {
        part: min(own, *(each[part] for each in by_member), key=WORST_FIRST.index) for part, own in general.parts
    }
    shown = [name for member in members for name in measured[member].findings]
    kept = [name for name in general.findings if name in shown or _holds_for(name, model, is_measured=bool(members))]
    risks = tuple(risk for risk in general.risks if risk.finding in kept)
    # Where this very model's finding holds, it needs no measurement.
    certain = (each for each in risks if each.loses_state and known_findings()[each.finding].needs_a_model)
    words |= {risk.variant.breaks: "no" for risk in certain if risk.variant.breaks and not members}
    is_lost = any("no" in each.values() for each in by_member)
    classes = tuple(member.partition(".")[2] for member in members if not measured[member].detail)
    reasons = (f"{member}: {detail}" for member in members if (detail := measured[member].detail))
    gap = next(reasons, "" if members else f"the model {model.type} was not measured between these releases")
    return replace(
        general,
        parts=tuple(words.items()),
        findings=tuple(dict.fromkeys([*shown, *kept])),
        risks=risks,
        failure=_error_in(map(measured.__getitem__, members)) or ("corrupt" if is_lost else general.failure),
        gap=general.gap or gap,
        measured_on=general.measured_on if classes or "no" in dict(general.parts).values() else None,
        model=model.type,
        classes=classes,
    )


def family_of(model: Architecture, workload: str, losing: Mapping[str, Verdicts], run: Batch) -> list[str]:
    """Return those of the `losing` models whose findings this one showed in every cell of the run that has both."""
    tables = {each.model: each for each in run.tables if each.model and each.workload == workload}
    own = [tables[member].unfold(len(run.stacks)) for member in model.among(list(tables))]

    def is_alike(other: str, cells: Mapping[Place, Verdicts]) -> bool:
        findings = set(losing[other].findings)
        theirs = (item for item in tables[other].unfold(len(run.stacks)).items() if findings & set(item[1].findings))
        both = [(each, cells[place]) for place, each in theirs if place in cells and not cells[place].detail]
        return bool(both) and all(findings & set(each.findings) <= set(ours.findings) for each, ours in both)

    return [other for other in losing if other in tables and any(is_alike(other, cells) for cells in own)]


def _holds_for(finding: str, model: Architecture, is_measured: bool) -> bool:
    """What is known of other models says nothing of this one. A finding's range is that of the model in its setup."""
    if finding not in known_findings() or not known_findings()[finding].needs_a_model:
        return True
    setup = None if is_measured else stored_setups().get(finding)
    return bool(setup and model.among([setup.model]))
