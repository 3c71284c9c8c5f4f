"""The flow of a run, from a plan to its results."""

import datetime
import importlib.metadata
import platform
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compat.cases.model import Case
from compat.errors import HarnessError
from compat.expected import Expectation, read_expectations, stored_cases
from compat.explain.findings import Explained, explain, stale_entries, unexplained, worst_first
from compat.explain.groups import Group, Known, group_sightings, sightings_in
from compat.files import replace
from compat.judge.errors import failed
from compat.plan import Plan
from compat.progress import Progress
from compat.results import Cell, Kind, Result, Results, Run, StackInfo
from compat.running.evaluate import Evaluator
from compat.running.journal import Journal
from compat.running.pool import Pool, default_jobs
from compat.running.scrub import scrub
from compat.stacks.catalog import Stack
from compat.stacks.environments import Environment, prepare
from compat.stacks.uv import BrokenStackError
from compat.trials import Trial, is_guard, topology
from compat.verdicts import COMPARED, FAILURES, Outcome, Verdict

TIMEOUT = 120.0
# A stack that was built, or why it was not.
Prepared = Mapping[str, Environment | Outcome]


@dataclass(frozen=True)
class Settings:
    timeout: float = TIMEOUT
    jobs: int = field(default_factory=default_jobs)
    expectations: Sequence[Expectation] = ()
    explain: bool = True


def prepare_stacks(stacks: Iterable[Stack], progress: Progress) -> dict[str, Environment | Outcome]:
    """One stack that cannot be built does not keep the others from running."""
    prepared: dict[str, Environment | Outcome] = {}
    for stack in stacks:
        try:
            prepared[stack.label] = environment = prepare(stack, progress.say)
            progress.say(f"{stack.label}: {stack_info(stack, environment).summary}")
        except (BrokenStackError, HarnessError, OSError) as error:
            verdict: Verdict = "broken-stack" if isinstance(error, BrokenStackError) else "harness-error"
            prepared[stack.label] = outcome = failed(verdict, f"{stack.label}: {scrub(str(error))}")
            progress.say(f"{verdict}: {outcome.detail}")
    return prepared


def stack_info(stack: Stack, prepared: Environment | Outcome | None) -> StackInfo:
    if isinstance(prepared, Environment):
        framework = next(iter(prepared.frameworks), None)
        return StackInfo(python=prepared.python, packages=prepared.packages, framework=framework)
    return StackInfo(
        python=stack.python,
        framework=stack.framework,
        error=prepared.detail if prepared and prepared.verdict != "unsupported" else None,
    )


def run_plan(
    plan: Plan, cells: Sequence[Cell], prepared: Prepared, journal_file: Path, settings: Settings, progress: Progress
) -> Results:
    """On Ctrl-C this returns what there is, with no cell marked as finished."""
    run, started = describe_run(plan), time.monotonic()
    environments = {label: each for label, each in prepared.items() if isinstance(each, Environment)}
    stacks = {label: stack_info(stack, prepared.get(label)) for label, stack in plan.stacks.items()}
    ours, stored = (read_expectations(), stored_cases()) if plan.known else ((), {})
    known = Known(stacks, ours, settings.expectations, stored)
    trials = list(dict.fromkeys(plan.trials(cells)))
    outcomes = {t: o for t in trials for label in t.cell[::-1] if isinstance(o := prepared[label], Outcome)}
    finished, journal = tuple(cells), None
    try:
        with Pool(settings.timeout, settings.jobs) as pool:
            journal = Journal(Evaluator(pool, environments), journal_file)
            runnable = [trial for trial in trials if trial not in outcomes]
            outcomes.update(progress.track("Saving and loading", journal.evaluate(runnable), len(runnable)))
            groups = group_sightings(
                sightings_in(outcomes.items()), known, journal if settings.explain else None, progress.say
            )
            if settings.explain and groups:
                progress.say(f"Running the controls and workarounds of {len(groups)} findings")
                explained = explain(groups, plan.stacks, known, journal)
            else:
                explained = unexplained(groups, plan.stacks, known)
    except KeyboardInterrupt:
        outcomes |= journal.recorded(trial for trial in trials if trial not in outcomes) if journal else {}
        groups = group_sightings(sightings_in(outcomes.items()), known, None, progress.say)
        explained, finished = unexplained(groups, plan.stacks, known), ()
    run = replace(run, seconds=round(time.monotonic() - started, 1), finished=finished)
    return _assemble(run, {trial: outcomes[trial] for trial in trials if trial in outcomes}, groups, explained, known)


def describe_run(plan: Plan | None = None) -> Run:
    return Run(
        plan=plan.id if plan else "",
        seed=plan.seed if plan else None,
        cells=plan.cells if plan else (),
        started=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        platform=f"{platform.system()} {platform.machine()}",
        version=importlib.metadata.version("ckpt-compat"),
    )


def result_of(trial: Trial, outcome: Outcome, findings: Iterable[str] = ()) -> Result:
    subject = trial.subject
    kind: Kind = "guard" if is_guard(subject) else "case" if isinstance(subject, Case) else "scenario"
    return Result(
        save=trial.save,
        load=trial.load,
        save_on=topology(subject, "save"),
        load_on=topology(subject, "load"),
        kind=kind,
        case=subject.id,
        verdict=outcome.verdict,
        # Of a refusal, the start is enough.
        detail=outcome.detail[:160] if kind == "guard" and not outcome.symptoms else outcome.detail,
        route=subject.route if isinstance(subject, Case) and subject.save.framework != subject.load.framework else "",
        findings=tuple(dict.fromkeys(findings)),
    )


def exit_status(results: Results, fail_on: Collection[str] = FAILURES) -> int:
    if any(result.verdict == "harness-error" for result in results.results):
        return 3
    unexpected = [finding.verdict for finding in results.findings if not finding.expected]
    # `check` and `verify` have results without findings.
    unexpected += [r.verdict for r in results.results if not (r.findings or r.is_refusal or r.workaround)]
    if any(verdict in fail_on for verdict in unexpected):
        return 1
    return 0 if any(result.verdict in COMPARED for result in results.results) else 1


def _assemble(
    run: Run, outcomes: dict[Trial, Outcome], groups: Sequence[Group], explained: Explained, known: Known
) -> Results:
    names: dict[Trial, list[str]] = {}
    for group in groups:
        for sighting in group.sightings:
            names.setdefault(sighting.trial, []).append(group.id)
    subjects = [trial.subject for trial in (*outcomes, *(group.example.trial for group in groups))]
    results = [result_of(trial, outcome, names.get(trial, ())) for trial, outcome in outcomes.items()]
    results += [replace(result_of(*tried), workaround=True) for tried in explained.workarounds.items()]
    return Results(
        run=run,
        stacks=dict(known.stacks),
        results=tuple(results),
        findings=worst_first(explained.findings),
        stale=stale_entries(outcomes, groups, known) if run.finished else (),
        cases={subject.id: subject for subject in subjects if isinstance(subject, Case)},
    )
