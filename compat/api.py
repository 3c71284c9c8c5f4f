"""The Python API: assertions for a project's own tests. docs/gate.md describes it."""

import os
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from compat.config import Config, ScenarioEntry, read_config
from compat.errors import HarnessError, UsageError
from compat.expected import read_own_expectations
from compat.files import replace
from compat.judge.describing import nodes, show_path
from compat.kept import read_kept
from compat.plan import Selection
from compat.progress import Progress
from compat.report.terminal import finding_lines
from compat.request import built, chosen_stacks, plan_for
from compat.results import Result, Results
from compat.run import TIMEOUT, Settings, describe_run, exit_status, prepare_stacks, run_plan, stack_info
from compat.running import steps
from compat.running.pool import Pool, default_jobs
from compat.scenarios import ScenarioRun
from compat.stacks.environments import Environment
from compat.verdicts import FAILURES, Outcome

PathLike = str | os.PathLike[str]
Values = Mapping[str, bool | int | float | str]


def assert_survives(
    scenario: PathLike,
    *,
    save: PathLike = sys.executable,
    load: PathLike = sys.executable,
    save_on: str = "1x1",
    load_on: str = "1x1",
    save_params: Values | None = None,
    load_params: Values | None = None,
    with_packages: Sequence[PathLike] = (),
    expect: PathLike | None = None,
    fail_on: Sequence[str] = FAILURES,
    timeout: float = TIMEOUT,
) -> None:
    """Run a scenario's `save` in one stack and its `load` in another, and raise AssertionError unless all came back."""
    __tracebackhide__ = True
    if unknown := sorted(set(fail_on) - set(FAILURES)):
        raise UsageError(f"fail_on takes a list of {', '.join(FAILURES)}, not {unknown[0]!r}")
    entry = _entry(
        scenario, save_on=save_on, load_on=load_on, save_params=save_params or {}, load_params=load_params or {}
    )
    config, quiet = replace(_config(with_packages), save=(str(save),), load=(str(load),)), Progress(quiet=True)
    plan, prepared = plan_for(config, Selection(scenarios=entry.runs()), quiet)
    prepared |= prepare_stacks((stack for label, stack in plan.stacks.items() if label not in prepared), quiet)
    expectations = read_own_expectations(map(Path, filter(None, (*config.expect, expect))), warnings.warn)
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        results = run_plan(
            plan, plan.cells, prepared, Path(folder, "journal"), Settings(timeout, expectations=expectations), quiet
        )
    if not results.run.finished:
        raise KeyboardInterrupt
    if exit_status(results, fail_on):
        _fail(results, [line for f in results.findings if not f.expected for line in finding_lines(f, results)])


def assert_loads(
    kept: PathLike,
    scenario: PathLike,
    *,
    load: PathLike = sys.executable,
    load_on: str | None = None,
    load_params: Values | None = None,
    with_packages: Sequence[PathLike] = (),
    timeout: float = TIMEOUT,
) -> None:
    """Run today's `load` on a folder that `ckpt-compat keep` wrote, and raise AssertionError unless all came back."""
    __tracebackhide__ = True
    entry = _entry(scenario, load_on=load_on or (), load_params=load_params or {})
    results = verify(
        Path(kept), entry, replace(_config(with_packages), load=(str(load),)), timeout, Progress(quiet=True)
    )
    if any(result.verdict != "pass" for result in results.results):
        _fail(results, [])


def verify(folder: Path, entry: ScenarioEntry, config: Config, timeout: float, progress: Progress) -> Results:
    """With no topology given, the load runs on the one that saved."""
    kept, saved = read_kept(folder)
    runs = replace(entry, save_on=(kept.save_on,), load_on=entry.load_on or (kept.save_on,)).runs(steps=("load",))
    environments = built(chosen_stacks(config, config.load or [sys.executable])[0], progress)
    label, results = f"{kept.stack} (kept)", []
    with Pool(timeout, default_jobs()) as pool:
        for environment in environments:
            for run in runs:
                outcome = steps.load(pool, run, environment, saved)
                if outcome.verdict == "load-error" and (hint := _renamed(pool, run, environment, saved)):
                    outcome = Outcome("load-error", f"{outcome.detail} ({hint})")
                where = {"save": label, "load": environment.label, "save_on": run.save_on, "load_on": run.load_on}
                what = {"kind": "scenario", "case": run.id, "verdict": outcome.verdict, "detail": outcome.detail}
                results.append(Result.model_validate(where | what))
    stacks = {label: kept.versions} | {each.label: stack_info(each.stack, each) for each in environments}
    return Results(run=describe_run(), stacks=stacks, results=tuple(results))


def _renamed(pool: Pool, run: ScenarioRun, environment: Environment, kept: steps.Saved) -> str:
    """A library's error does not always name the key, so see what today's `save` calls its leaves."""
    try:
        today = steps.save(pool, replace(run, save_on=run.load_on), environment)
    except UsageError:  # the file has no save that we can call
        return ""
    if today.failure:
        return ""
    old, new = (
        {show_path(p) for p, node in nodes(each.states[0]) if node["kind"] in ("array", "value")}
        for each in (kept, today)
    )
    sides = {"only in the kept state": old - new, "only in what save returns today": new - old}
    return "; ".join(f"{side}: {', '.join(sorted(paths)[:8])}" for side, paths in sides.items() if paths)


def _entry(scenario: PathLike, **fields: object) -> ScenarioEntry:
    try:
        return ScenarioEntry.model_validate({"file": str(scenario), **fields})
    except ValidationError as error:
        raise UsageError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from error


def _config(extras: Sequence[PathLike]) -> Config:
    config = read_config(None)
    added = (extra if isinstance(extra, str) else str(Path(extra).resolve()) for extra in extras)
    return replace(config, extras=(*config.extras, *added))


def _fail(results: Results, explanation: Sequence[str]) -> None:
    __tracebackhide__ = True
    lines = [
        f"{r.case}: {r.verdict} from {r.save} on {r.save_on} to {r.load} on {r.load_on}: {r.detail}"
        for r in results.results
        if r.verdict != "pass"
    ]
    lines += [*explanation, *(f"{label}: {info.summary}" for label, info in results.stacks.items())]
    raise (HarnessError if exit_status(results) == 3 else AssertionError)("\n".join(lines))
