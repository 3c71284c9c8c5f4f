"""Try a finding's workaround in each of its cells. It counts only where the same state shows the finding without it."""

from collections.abc import Iterator, Mapping, Sequence

from compat.engine.journal import Journal
from compat.findings.expected import Expectation
from compat.model.files import revise
from compat.model.results import Cell, Finding
from compat.model.verdicts import Outcome
from compat.subjects.scenarios.built_in import built_in
from compat.subjects.subject import Trial


def try_workarounds(cells: Mapping[Expectation, Sequence[Cell]], journal: Journal) -> dict[str, dict[Trial, Outcome]]:
    """The tries that count, by finding."""
    pairs = [(entry, *pair) for entry in cells for pair in _with_and_without(entry, cells[entry], journal)]
    controls = dict(journal.evaluate(control for _, _, control in pairs))
    counting = [(entry, trial) for entry, trial, control in pairs if any(map(entry.quotes, controls[control].symptoms))]
    tried = dict(journal.evaluate(trial for _, trial in counting))
    return {entry.id: {trial: tried[trial] for other, trial in counting if other is entry} for entry in cells}


def with_workaround(finding: Finding, tried: Mapping[Trial, Outcome]) -> Finding:
    if not tried:
        return finding
    places = []
    for place in finding.occurrences:
        verdicts = [outcome.verdict for trial, outcome in tried.items() if trial.cell == place.cell]
        places.append(revise(place, workaround=max(verdicts, key=lambda verdict: verdict != "pass", default=None)))
    passed = any(place.workaround == "pass" for place in places)
    return revise(finding, occurrences=tuple(places), workaround=next(iter(tried)).subject.files() if passed else {})


def _with_and_without(entry: Expectation, cells: Sequence[Cell], journal: Journal) -> Iterator[tuple[Trial, Trial]]:
    if not (workaround := built_in().workarounds.get(entry.workaround or "")):
        return
    name, environments = f"workaround-{entry.workaround}", journal.evaluator.environments
    runs = list(zip(workaround.runs(name), workaround.undone.runs(f"without-{name}"), strict=True))
    for cell in cells:
        savers, loaders = (environments[label].frameworks for label in cell)
        if any(f"{one}-{other}" in workaround.families for one in savers for other in loaders):
            yield from ((Trial(run, *cell), Trial(control, *cell)) for run, control in runs)
