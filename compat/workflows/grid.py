"""Carry out a plan: build its stacks, run its subjects, and explain what fails."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.engine.journal import Journal
from compat.findings.clusters import ExpectedFindings, cluster_sightings, sightings_in
from compat.findings.expectations import Expectation
from compat.findings.explain import describe_clusters, explain
from compat.findings.known import known_findings, workaround_libraries
from compat.findings.parts import PartVerdicts, part_verdicts
from compat.findings.recognition import with_resemblances
from compat.model.files import revise
from compat.model.results import Cell, PairTally, Results
from compat.model.verdicts import Outcome
from compat.planning.plan import Plan
from compat.planning.request import Prepared, environments_in, prepare_stacks, stack_info, stacks_of_plan
from compat.processes.pool import Pool, default_jobs, in_background
from compat.report.terminal import Progress
from compat.report.words import result_line
from compat.subjects.stored import stored_subjects
from compat.subjects.subject import Trial
from compat.workflows.assembly import assemble, describe_run, result_of, with_remarks
from compat.workflows.faults import FaultSearches, SearchState
from compat.workflows.members import expand_patterns
from compat.workflows.pairs import search_pairs
from compat.workflows.renames import rename_hints

TIMEOUT = 120.0


@dataclass(frozen=True)
class Settings:
    timeout: float = TIMEOUT
    jobs: int | None = None
    expectations: Sequence[Expectation] = ()
    explain: bool = True


def run_plan(
    plan: Plan, cells: Sequence[Cell], prepared: Prepared, journal_file: Path, settings: Settings, progress: Progress
) -> Results:
    """Run these cells of a plan, after building the stacks that `prepared` lacks.

    On Ctrl-C, return the results so far, with no cell marked as finished.
    """
    needed = {label for cell in cells for label in cell} - prepared.keys()
    layered = stacks_of_plan(plan, workaround_libraries(plan.libraries))
    prepared = {**prepared, **prepare_stacks((s for s in layered if s.label in needed), progress.say)}
    run, started = describe_run(plan), time.monotonic()
    imports = plan.imports
    stacks = {label: stack_info(stack, prepared.get(label), imports) for label, stack in plan.stacks.items()}
    ours, stored = (list(known_findings().values()), stored_subjects()) if plan.known else ((), {})
    built = {**plan.stacks, **{label: each.stack for label, each in environments_in(prepared).items()}}
    known = ExpectedFindings(stacks, ours, settings.expectations, stored)
    if plan.searches:
        searches = [SearchState(each, _failure(each.cell, prepared)) for each in plan.searches if each.cell in cells]
        faults, finished = FaultSearches(searches, built, known), tuple(cells)
        try:
            with Pool(settings.timeout, settings.jobs or default_jobs()) as pool:
                evaluator = Evaluator(pool, environments_in(prepared))
                faults.carry_out(Journal(evaluator, journal_file), progress, settings.explain)
        except KeyboardInterrupt:
            finished = ()
        return faults.results(revise(run, seconds=round(time.monotonic() - started, 1), finished=finished))
    trials = list(dict.fromkeys(plan.trials(cells)))
    outcomes = {trial: failure for trial in trials if (failure := _failure(trial.cell, prepared))}
    finished, journal = tuple(cells), None
    parts: PartVerdicts = {}
    pairs: tuple[PairTally, ...] = ()
    remarks: dict[Trial, str] = {}
    workarounds: dict[Trial, Outcome] = {}
    try:
        with Pool(settings.timeout, settings.jobs or default_jobs()) as pool:
            journal = Journal(Evaluator(pool, environments_in(prepared)), journal_file)
            expanded = outcomes | expand_patterns((t for t in trials if t not in outcomes), journal.evaluator)
            trials, outcomes = list(expanded), {trial: outcome for trial, outcome in expanded.items() if outcome}
            runnable = [trial for trial in trials if trial not in outcomes]
            for trial, outcome in progress.track("Saving and loading", journal.evaluate(runnable), len(runnable)):
                outcomes[trial] = outcome
                if outcome.symptoms and not trial.subject.conduct.ours:  # its controls can take many times as long
                    progress.say(result_line(result_of(trial, outcome)))
            due = plan.pair_searches([cell for cell in cells if not _failure(cell, prepared)])
            pairs = search_pairs(due, plan.seed, outcomes, journal, progress)
            parts = part_verdicts(outcomes, journal)
            sightings = sightings_in(outcomes.items())
            clusters = cluster_sightings(sightings, known, journal if settings.explain else None, progress.say)
            if settings.explain and clusters:
                progress.say(f"Running the controls and workarounds of each finding ({len(clusters)})")
                with in_background(functools.partial(rename_hints, outcomes, journal.evaluator)) as renamed:
                    (findings, workarounds), remarks = explain(clusters, built, known, journal, progress.say), renamed()
            else:
                findings = describe_clusters(clusters, built, known)
    except KeyboardInterrupt:
        outcomes |= journal.known_outcomes(trial for trial in trials if trial not in outcomes) if journal else {}
        clusters = cluster_sightings(sightings_in(outcomes.items()), known, None, progress.say)
        findings, finished = describe_clusters(clusters, built, known), ()
    run = revise(run, seconds=round(time.monotonic() - started, 1), finished=finished)
    in_order = {trial: outcomes[trial] for trial in trials if trial in outcomes} | outcomes
    results = revise(assemble(run, in_order, clusters, findings, known, parts, workarounds), pairs=pairs)
    return with_resemblances(with_remarks(results, remarks))


def _failure(cell: Cell, prepared: Prepared) -> Outcome | None:
    """Return why one of the cell's stacks could not be built, if one could not."""
    return next((each for each in map(prepared.get, cell) if isinstance(each, Outcome)), None)
