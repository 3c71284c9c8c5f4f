"""Hold what all stages of a rehearsal share: its restarts, and the stacks that its launches ran in."""

from dataclasses import dataclass, field
from pathlib import Path

from compat.judge.resumes import Resume
from compat.model.rehearsal import Rehearsal
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology
from compat.model.wording import count_of
from compat.planning.request import Say, stack_info
from compat.rehearsal import answers
from compat.rehearsal.commands import Place
from compat.rehearsal.launch import Launch
from compat.rehearsal.runs import (
    Restarted,
    Runs,
    Started,
    are_alike,
    first_step_of,
    resume_of,
    warm_up_of,
)
from compat.stacks.catalog import Stack
from compat.workflows.reading import Readers
from compat.workflows.rehearsing.next_checkpoint import CheckpointDifferences, SavedBy, compare_saves
from compat.workflows.rehearsing.request import Request


@dataclass
class Rehearser:
    request: Request
    runs: Runs
    save_place: Place
    load_place: Place
    readers: Readers
    say: Say
    launches: list[Launch] = field(default_factory=list)  # the first run and the first restart

    def restart(self, started: Started, place: Place, warm_up: int = 0) -> tuple[Restarted, Resume | Rehearsal]:
        """Restart from the chosen save. Return how it lines up with the first run, or why it cannot be compared."""
        runs, save = self.runs, started.save
        assert save.copy
        restarted = runs.restart_from(
            save.copy, save.written, place, started, started.launch.steps - save.step, warm_up
        )
        unfit = answers.why_restart_is_unfit(
            restarted.launch, restarted.steps, runs.needed_steps, save.step, runs.timeout
        )
        if unfit:
            return restarted, unfit
        first = started.director.also_record or first_step_of(started, restarted, save)
        resume = resume_of(started, restarted, first)
        if not warm_up and resume.step_with_same_weights != first and (count := warm_up_of(resume)):
            self.say(f"The restart takes {count_of(count, 'step')} before it loads, so it is made again")
            return self.restart(started, place, count)
        return restarted, resume

    def compare_next(self, one: Started | Restarted, other: Restarted, is_due: bool) -> CheckpointDifferences | None:
        """Return how the next saves of two launches differ, or None unless they saved after the same step."""
        self._stack_of(other.launch)
        ours, theirs = one.director.following, other.director.following
        if not (is_due and ours and theirs and ours.copy and theirs.copy):
            return None
        steps = ours.step - (one.save.step if isinstance(one, Started) else one.director.warm_up)
        if steps != theirs.step - other.director.warm_up:
            return None
        sides = SavedBy(ours, self._stack_of(one.launch)), SavedBy(theirs, self._stack_of(other.launch))
        return compare_saves(sides, are_alike(one.launch, other.launch), self.readers, self.runs.new_folder())

    def _stack_of(self, found: Launch) -> Stack:
        """Return the Python that a launch trained in as a stack, and have its packages listed."""
        stack = Stack(label=found.trainer["python"], interpreter=Path(found.trainer["python"]))
        self.readers.environment(stack)
        return stack

    def describe_side(self, side: int) -> tuple[str, StackInfo, Topology]:
        """Return the label, the versions and the topology of the first run (0) or the restart (1), as they ran."""
        place = (self.save_place, self.load_place)[side]
        trained = [each for each in self.launches[: side + 1] if each.trainers]
        own = self.launches[side] if self.launches[side:] and self.launches[side].trainers else None
        topology = own.topology if own else place.topology or (trained[0].topology if trained else "1x1")
        used = {each.trainer["framework"] for each in trained}.difference(RUNTIMES)
        if place.environment:
            return place.environment.label, stack_info(place.environment.stack, place.environment, used), topology
        if not trained:
            return "yours", StackInfo(), topology
        stack, is_other = self._stack_of(trained[-1]), trained[-1].trainer["python"] != trained[0].trainer["python"]
        return (
            "the restart's" if is_other else "yours",
            stack_info(stack, self.readers.environment(stack), used),
            topology,
        )
