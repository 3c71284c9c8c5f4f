"""Explain a failed load by the leaves that only one of two states has, which a library's error may not name."""

from collections.abc import Mapping

from compat.engine.evaluate import Evaluator
from compat.judge.records import nodes, show_path
from compat.model.errors import UsageError
from compat.model.history import Checkpoint, History
from compat.model.verdicts import Outcome
from compat.processes.pool import in_threads
from compat.subjects.scenario import ScenarioRun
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


def rename_hint(old: Leaves | None, new: Leaves | None, old_name: str, new_name: str) -> str:
    """Return a remark to append to an error, or an empty text if both states have the same leaves."""
    sides = [(old_name, old - new), (new_name, new - old)] if old is not None and new is not None else []
    text = "; ".join(f"only in {name}: {_first_paths(sorted(paths))}" for name, paths in sides if paths)
    return text and f" ({text})"


def rename_hints(outcomes: Mapping[Trial, Outcome], evaluator: Evaluator) -> dict[Trial, str]:
    """Return a hint for each user's scenario that fails to load. This runs its `save` once more on each side."""
    sides = {
        trial: (run.save_history(trial.save), run.with_topology_of("load").save_history(trial.load))
        for trial, outcome in outcomes.items()
        if outcome.verdict == "load-error"
        and isinstance(run := trial.subject, ScenarioRun)
        and not run.built_in
        and run.with_topology_of("load").save_history(trial.load).steps != run.save_history(trial.save).steps
    }
    saves = {repr(history.steps): history for pair in sides.values() for history in pair}
    found = in_threads(lambda history: leaves_saved_by(history, evaluator), saves.values(), evaluator.pool.jobs)
    leaves = dict(zip(saves, found, strict=True))
    names = "the saved state", "what save returns on the loading side"
    return {trial: rename_hint(leaves[repr(a.steps)], leaves[repr(b.steps)], *names) for trial, (a, b) in sides.items()}


def _first_paths(paths: list[str]) -> str:
    return ", ".join(paths[:PATHS_SHOWN]) + (f" and {len(paths) - PATHS_SHOWN} more" if paths[PATHS_SHOWN:] else "")
