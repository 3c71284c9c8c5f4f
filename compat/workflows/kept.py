"""The flows of `keep` and `verify`."""

import itertools
import sys
from pathlib import Path

from compat.engine.evaluate import Evaluator
from compat.findings.recognition import recognised
from compat.model.errors import HarnessError, UsageError
from compat.model.files import revise
from compat.model.results import Results
from compat.model.verdicts import Outcome
from compat.planning.config import Config, ScenarioEntry
from compat.planning.preparation import Say, built, stack_info
from compat.planning.request import chosen_stacks
from compat.processes.pool import Pool, default_jobs
from compat.subjects.kept import read_kept, write_kept
from compat.subjects.scenarios.files import imported_names
from compat.subjects.subject import Trial
from compat.workflows.assembly import describe_run, result_of
from compat.workflows.renames import leaves_of, leaves_saved_by, renames


def keep(folder: Path, entry: ScenarioEntry, config: Config, reference: str, timeout: float, say: Say) -> Outcome:
    """The folder is written only if the outcome is a pass."""
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; keep each checkpoint in a folder of its own")
    runs, [stacks] = entry.runs(actions=("save",)), chosen_stacks(config, [reference])
    if len(runs) > 1 or len(stacks) > 1:
        raise UsageError("keep takes one stack and one topology")
    [run], [environment] = runs, built(stacks, say)
    with Pool(timeout, 1) as pool:
        ending = Evaluator(pool, {environment.label: environment}).ending(run.saving(environment.label))
        if ending.outcome.verdict == "harness-error":
            raise HarnessError(ending.outcome.detail)
        if ending.saved:
            versions = stack_info(stacks[0], environment, imported_names(run.path))
            write_kept(ending.saved, folder, environment.label, versions, run.save_on)
    return ending.outcome


def verify(folder: Path, entry: ScenarioEntry, config: Config, timeout: float, say: Say) -> Results:
    """With no topology given, the load runs on the one that saved."""
    kept, checkpoint = read_kept(folder)
    runs = revise(entry, save_on=(kept.save_on,), load_on=entry.load_on or (kept.save_on,)).runs(actions=("load",))
    environments = {each.label: each for each in built(chosen_stacks(config, config.load or [sys.executable])[0], say)}
    label, results = f"{kept.stack} (kept)", []
    with Pool(timeout, default_jobs()) as pool:
        evaluator = Evaluator(pool, environments)
        for stack, run in itertools.product(environments, runs):
            outcome = evaluator.ending(run.loading(checkpoint, stack)).outcome
            if outcome.verdict == "load-error":
                today = leaves_saved_by(revise(run, save_on=run.load_on).saving(stack), evaluator)
                hint = renames(leaves_of(checkpoint), today, "the kept state", "what save returns today")
                outcome = Outcome("load-error", outcome.detail + hint)
            results.append(result_of(Trial(run, label, stack), outcome))
    imports = imported_names(runs[0].path)
    stacks = {label: kept.versions} | {name: stack_info(e.stack, e, imports) for name, e in environments.items()}
    return recognised(Results(run=describe_run(), stacks=stacks, results=tuple(results)))
