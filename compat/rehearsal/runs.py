"""Make the first run of a rehearsal and its restarts, and set each restart beside the right step of the first run."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.judge.resumes import Resume
from compat.judge.traces import Trace, first_differences
from compat.model.errors import UsageError
from compat.model.topology import processes
from compat.rehearsal.commands import Place, placeholders_in, shell_line
from compat.rehearsal.director import Director, FirstRun, Restart
from compat.rehearsal.kills import KillPoints
from compat.rehearsal.launch import Launch, launch
from compat.rehearsal.saves import Copy, Save, SaveFolder, checkpoint_in
from compat.worker.watching.trace import ROWS_VARIABLE, Role

# Without --steps, so many steps after the save are needed, and up to so many are compared.
FEWEST_STEPS, USUAL_STEPS = 3, 20
STEPS_DRAWN_BEFORE = 20
MOST_WARM_UP = 3


@dataclass(frozen=True)
class Recording:
    """These settings of the first run may turn out wrong, and then it is made again with others."""

    checkpoint: int
    keeps_values: bool
    also_record: int = 0


@dataclass(frozen=True)
class Started:
    launch: Launch
    director: FirstRun

    @property
    def save(self) -> Save:
        assert self.director.chosen
        return self.director.chosen


@dataclass(frozen=True)
class Restarted:
    launch: Launch
    director: Restart

    @property
    def steps(self) -> int:
        return self.launch.steps - self.director.warm_up

    def trace(self, first: int) -> Trace:
        """Return its trace, with its first step numbered `first`."""
        return Trace(self.launch.traces, first - 1 - self.director.warm_up)


@dataclass
class Runs:
    start: str
    restart: str
    steps: int | None
    timeout: float
    folder: SaveFolder
    scratch: Path
    say: Callable[[str], None]
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def needed_steps(self) -> int:
        return self.steps or FEWEST_STEPS

    def first_run(self, place: Place, recording: Recording, kill_points: int) -> Started:
        self.folder.put_back(None)
        scratch = self.new_folder()
        director = FirstRun(
            folder=self.folder,
            scratch=scratch,
            weighed_step=self.needed_steps,
            keeps_values=recording.keeps_values,
            say=self.say,
            checkpoint=recording.checkpoint,
            compared_steps=self.steps or USUAL_STEPS,
            also_record=recording.also_record,
            kill_points=KillPoints(self.folder, scratch, kill_points) if kill_points else None,
        )
        return Started(self._launch(self.start, place, director, Path()), director)

    def restart_from(
        self, copy: Copy, written: Collection[Path], place: Place, started: Started, steps: int, warm_up: int = 0
    ) -> Restarted:
        self.folder.put_back(copy)
        director = Restart(
            folder=self.folder,
            scratch=self.new_folder(),
            weighed_step=self.needed_steps,
            keeps_values=started.director.keeps_values,
            say=self.say,
            compared_steps=started.director.compared_steps,
            steps=steps,
            resumed=started.save,
            warm_up=warm_up,
        )
        checkpoint = checkpoint_in(copy, written) if "checkpoint" in placeholders_in(self.restart) else Path()
        return Restarted(self._launch(self.restart, place, director, checkpoint), director)

    def new_folder(self) -> Path:
        (folder := self.scratch / str(next(self._numbers))).mkdir()
        return folder

    def _launch(self, command: str, place: Place, director: Director, checkpoint: Path) -> Launch:
        values = {
            "dir": self.folder.path,
            "checkpoint": self.folder.path / checkpoint,
            "processes": processes(place.topology or "1x1"),
        }
        variables = place.variables(director.scratch / "bin") | ({ROWS_VARIABLE: "1"} if director.keeps_values else {})
        return launch(shell_line(command, values), variables, director.scratch, director, self.timeout, self.say)


def require_topology(found: Launch, place: Place, option: str) -> None:
    """Refuse a launch that trained on other devices than were asked for, since its result would be taken for theirs."""
    if place.topology and found.steps and found.topology != place.topology:
        raise UsageError(
            f"{option} is {place.topology}, but the command trained on {found.topology}. Start its ranks with "
            "{processes}, as in `torchrun --nproc-per-node {processes}`; a torch rank has one device"
        )


def are_alike(one: Launch, other: Launch) -> bool:
    return one.topology == other.topology and one.trainer["python"] == other.trainer["python"]


def resume_of(started: Started, restarted: Restarted, first: int) -> Resume:
    last = min(started.launch.steps, first + restarted.steps - 1)
    resume = _read(Trace(started.launch.traces), restarted.trace(first), first, last, started.director.compared_steps)
    is_same_topology = started.launch.topology == restarted.launch.topology
    return replace(resume, rounds_alike=are_alike(started.launch, restarted.launch), splits_alike=is_same_topology)


def _read(run: Trace, restart: Trace, first: int, last: int, near: int) -> Resume:
    """Read the steps near the save, and of the many up to the next save only those at which something first differs."""
    later = first_differences(run, restart, range(first + near, last + 2))
    around = {step + n for step in (*later, last) for n in (-1, 0, 1)}
    wanted = {*range(first - STEPS_DRAWN_BEFORE, first + near + 1), *around}
    return Resume(run.read(wanted), restart.read({step for step in wanted if step >= first}), first, last)


def first_step_of(started: Started, restarted: Restarted, save: Save) -> int:
    """Return the step that follows a save. One that ran in the background may hold any of several steps."""
    firsts = [step + 1 for step in (save.step, *save.other_steps[::-1])]
    if not firsts[1:]:
        return firsts[0]
    run, restart = Trace(started.launch.traces).read(firsts), restarted.trace(1).read([1])
    rank = min(restarted.launch.traces)
    weights: dict[Role, int] = {"sample": 2, "data": 1, "random": 1}

    def score(first: int) -> int:
        if not run.at(first, rank).before:
            return -1
        return sum(n for role, n in weights.items() if run.values(first, rank, role) == restart.values(1, rank, role))

    return max(firsts, key=score)


def warm_up_of(resume: Resume) -> int:
    """Return how many steps the restart took before it loaded the checkpoint, as one does to compile ahead."""
    rank, first = resume.ranks[0], resume.first

    def sample(trace: Trace, step: int) -> dict[str, str]:
        return trace.values(step, rank, "sample")

    for count in range(1, MOST_WARM_UP + 1):
        # A restart that starts over gets to the same weights too, but by way of the step before them.
        is_trained = sample(resume.restart, first + count - 1) == sample(resume.run, first - 1)
        if sample(resume.restart, first + count) == sample(resume.run, first) and not is_trained:
            return count
    return 0


def beside_each_other(resume: Resume, control: Restarted) -> Resume:
    """Set a second restart beside the first."""
    last = min(resume.last, resume.first + control.steps - 1)
    return _read(resume.restart, control.trace(resume.first), resume.first, last, control.director.compared_steps)
