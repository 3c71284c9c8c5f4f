"""A library's error does not always name the key that it misses, so compare what two saves call their leaves."""

from collections.abc import Mapping

from compat.engine.evaluate import Evaluator
from compat.judge.describing import nodes, show_path
from compat.model.errors import UsageError
from compat.model.history import Checkpoint, History
from compat.model.verdicts import Outcome
from compat.processes.threads import in_threads
from compat.subjects.scenarios.subject import ScenarioRun
from compat.subjects.subject import Trial

PATHS_SHOWN = 8
Leaves = frozenset[str]


def leaves_of(checkpoint: Checkpoint) -> Leaves:
    return frozenset(show_path(p) for p, node in nodes(checkpoint.states[0]) if node["kind"] in ("array", "value"))


def leaves_saved_by(saving: History, evaluator: Evaluator) -> Leaves | None:
    try:
        saved = evaluator.ending(saving).saved
    except UsageError:  # the file has no save that we can call
        return None
    return leaves_of(saved) if saved else None


def renames(old: Leaves | None, new: Leaves | None, old_name: str, new_name: str) -> str:
    """A remark to put after an error, or nothing."""
    sides = [(old_name, old - new), (new_name, new - old)] if old is not None and new is not None else []
    text = "; ".join(f"only in {name}: {_listed(sorted(paths))}" for name, paths in sides if paths)
    return text and f" ({text})"


def renames_in(outcomes: Mapping[Trial, Outcome], evaluator: Evaluator) -> dict[Trial, str]:
    """For the user's scenarios whose load fails: their `save` runs once more on each side."""
    sides = {
        trial: (run.saving(trial.save), run.held_still("load").saving(trial.load))
        for trial, outcome in outcomes.items()
        if outcome.verdict == "load-error"
        and isinstance(run := trial.subject, ScenarioRun)
        and not run.built_in
        and run.held_still("load").saving(trial.load).steps != run.saving(trial.save).steps
    }
    saves = {repr(history.steps): history for pair in sides.values() for history in pair}
    found = in_threads(lambda history: leaves_saved_by(history, evaluator), saves.values(), evaluator.pool.jobs)
    leaves = dict(zip(saves, found, strict=True))
    names = "the saved state", "what save returns on the loading side"
    return {trial: renames(leaves[repr(a.steps)], leaves[repr(b.steps)], *names) for trial, (a, b) in sides.items()}


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:PATHS_SHOWN]) + (f" and {len(paths) - PATHS_SHOWN} more" if paths[PATHS_SHOWN:] else "")
