"""Put outcomes and findings into the form of results.json."""

import datetime
import importlib.metadata
import platform
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from compat.findings.clusters import Cluster, ExpectedFindings
from compat.findings.explain import stale_entries, worst_first
from compat.findings.parts import PartVerdicts
from compat.model.files import revise
from compat.model.rehearsal import Rehearsal
from compat.model.results import Example, Finding, Result, Results, Run, StackInfo
from compat.model.secrets import redact
from compat.model.topology import Topology
from compat.model.verdicts import Outcome
from compat.planning.plan import Plan
from compat.report.rehearsal_checks import checks_of
from compat.subjects.subject import Trial

Seen = TypeVar("Seen", Result, Example)
REFUSAL_LENGTH = 160  # The start of a guard's error is enough.


def describe_run(plan: Plan | None = None) -> Run:
    return Run(
        plan=plan.id if plan else "",
        seed=plan.seed if plan else None,
        cells=plan.cells if plan else (),
        started=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        platform=f"{platform.system()} {platform.machine()}",
        version=importlib.metadata.version("ckpt-compat"),
    )


def result_of(
    trial: Trial, outcome: Outcome, findings: Iterable[str] = (), parts: PartVerdicts | None = None
) -> Result:
    subject, case, setup = trial.subject, trial.subject.case, trial.subject.setup
    is_refusal = subject.kind == "guard" and not outcome.symptoms
    return Result(
        save=trial.save,
        load=trial.load,
        save_on=subject.topology("save"),
        load_on=subject.topology("load"),
        kind=subject.kind,
        case=subject.id,
        verdict=outcome.verdict,
        detail=outcome.detail[:REFUSAL_LENGTH] if is_refusal else outcome.detail,
        route=case.route if case and case.save.framework != case.load.framework else "",
        findings=tuple(dict.fromkeys(findings)),
        workload=setup.workload if setup else None,
        model=setup.model if setup else "",
        move=setup.move if setup else None,
        parts=(parts or {}).get(trial, {}),
    )


def assemble(
    run: Run,
    outcomes: Mapping[Trial, Outcome],
    clusters: Sequence[Cluster],
    findings: Sequence[Finding],
    expected: ExpectedFindings,
    parts: PartVerdicts,
    workarounds: Mapping[Trial, Outcome],
) -> Results:
    names: dict[Trial, list[str]] = {}
    for cluster in clusters:
        for sighting in cluster.sightings:
            names.setdefault(sighting.trial, []).append(cluster.id)
    subjects = [trial.subject for trial in (*outcomes, *(cluster.example.trial for cluster in clusters))]
    results = [result_of(trial, outcome, names.get(trial, ()), parts) for trial, outcome in outcomes.items()]
    results += [revise(result_of(*tried), workaround=True) for tried in workarounds.items()]
    return Results(
        run=run,
        stacks=dict(expected.stacks),
        results=tuple(results),
        findings=worst_first(findings),
        stale=stale_entries(outcomes, clusters, expected) if run.finished else (),
        cases={subject.id: subject.case for subject in subjects if subject.case},
    )


def rehearsal_results(
    rehearsal: Rehearsal,
    stacks: dict[str, StackInfo],
    save: str,
    load: str,
    save_on: Topology,
    load_on: Topology,
    run: Run,
) -> Results:
    rehearsal = Rehearsal.model_validate(_fit_to_store(rehearsal.model_dump()))
    results = tuple(
        Result(
            save=save,
            load=load,
            save_on=save_on,
            load_on=load_on,
            kind="rehearsal",
            case=check.name,
            verdict=check.verdict,
            detail=check.detail,
        )
        for check in checks_of(rehearsal)
    )
    return Results(run=run, stacks=stacks, results=results, rehearsal=rehearsal)


def _fit_to_store(value: Any) -> Any:
    """Mask the secrets in all texts, and escape the bytes that are not UTF-8. A command can hold or print either."""
    if isinstance(value, dict):
        return {name: _fit_to_store(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_fit_to_store, value))
    return redact(value.encode(errors="backslashreplace").decode()) if isinstance(value, str) else value


def with_remarks(results: Results, remarks: Mapping[Trial, str]) -> Results:
    """Append each remark to the detail of its trial, both in the results and in the examples of findings."""
    by_key = {result_of(trial, Outcome("pass")).key: remark for trial, remark in remarks.items() if remark}

    def with_remark(seen: Seen) -> Seen:
        remark = by_key.get((seen.save, seen.load, seen.save_on, seen.load_on, seen.case))
        return revise(seen, detail=seen.detail + remark) if remark else seen

    findings = tuple(revise(finding, example=with_remark(finding.example)) for finding in results.findings)
    return revise(results, results=tuple(map(with_remark, results.results)), findings=findings)
