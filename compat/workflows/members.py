"""Ask each saving stack for the members of the planned registries, and make a trial of each."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from compat.engine.evaluate import Evaluator
from compat.engine.steps import Ending, discard
from compat.model.history import History
from compat.model.verdicts import Outcome
from compat.subjects.registries import expand, pattern_of
from compat.subjects.scenario import scenario_run
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Trial


class Listing(NamedTuple):
    function: str
    stack: str


def expand_patterns(trials: Iterable[Trial], evaluator: Evaluator) -> dict[Trial, Outcome | None]:
    """Replace each pattern by its members. One without any stays, and comes with the outcome that says why."""
    patterns = {trial: trial.subject.setup and pattern_of(trial.subject.setup) for trial in trials}
    wanted = {Listing(found[0].members, trial.save): trial for trial, found in patterns.items() if found}
    histories = ((listing, _listing_history(listing, trial)) for listing, trial in wanted.items())
    listed = {listing: _members_in(ending) for listing, ending in evaluator.run(histories)}
    expanded: dict[Trial, Outcome | None] = {}
    for trial, found in patterns.items():
        if not (found and trial.subject.setup):
            expanded[trial] = None
        elif isinstance(members := listed[Listing(found[0].members, trial.save)], Outcome):
            expanded[trial] = members
        elif setups := expand(trial.subject.setup, found[1], members):
            expanded |= dict.fromkeys(Trial(TrainingSubject(setup), *trial.cell) for setup in setups)
        else:
            expanded[trial] = Outcome("unsupported", f"the saving stack registers nothing that fits {found[1]}")
    return expanded


def _listing_history(listing: Listing, trial: Trial) -> History:
    """The listing needs all that the trial's own save needs, so a stack without the library is `unsupported`."""
    run = scenario_run("members", "common/listing.py", "1x1", "1x1", (("function", listing.function),), (), ["save"])
    history, saving = run.save_history(listing.stack), trial.history.steps[0]
    [step] = history.steps
    assert step.save and saving.save
    call = step.save.copy()
    call["requires"] = saving.save["requires"]
    return replace(history, steps=(replace(step, save=call, frameworks=saving.frameworks, preload=saving.preload),))


def _members_in(ending: Ending) -> list[str] | Outcome:
    if not ending.saved:
        verdict, detail = ending.outcome.verdict, f"the members could not be listed: {ending.outcome.detail}"
        # No checkpoint is involved in a listing, so its error says nothing about a library's saves.
        return ending.outcome if verdict in ("unsupported", "broken-stack") else Outcome("harness-error", detail)
    members = (ending.saved.path / "members.txt").read_text(encoding="utf-8").split()
    discard(ending.saved)
    return members
