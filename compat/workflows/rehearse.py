"""Rehearse the resume of a user's own training command: run it, restart it twice from its save, and judge."""

import contextlib
import functools
import math
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.findings.recognition import ids_matching
from compat.judge.resumes import Judgement, Resume
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.rehearsal import LOSSES, NOISE, Curve, Kill, Loss, LossCause, Rehearsal
from compat.model.results import Results, StackInfo
from compat.model.topology import Topology
from compat.model.wording import count_of, first_few, join_with_and
from compat.planning.config import Config
from compat.planning.request import Say, build_stacks, chosen_stacks, stack_info
from compat.processes.folders import scratch_folder
from compat.processes.pool import in_background
from compat.rehearsal import answers
from compat.rehearsal.commands import Place, placeholders_in, programs_in, without_secrets
from compat.rehearsal.director import STEPS_AFTER_A_KILL
from compat.rehearsal.kills import KillPoint
from compat.rehearsal.launch import Launch
from compat.rehearsal.runs import (
    Recording,
    Restarted,
    Runs,
    Started,
    are_alike,
    beside_each_other,
    first_step_of,
    require_topology,
    resume_of,
    step_with_same_weights,
    warm_up_of,
)
from compat.rehearsal.saves import save_folder
from compat.stacks.catalog import Stack, with_imported_libraries
from compat.subjects.scenario_source import imported_names
from compat.workflows.assembly import describe_run, rehearsal_results
from compat.workflows.next_checkpoint import CheckpointDifferences, SavedBy, compare_saves
from compat.workflows.reading import Readers, readers_for

TIMEOUT = 600.0
KILL_POINTS = 20
MOST_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class Request:
    start: str
    restart: str
    folder: Path | None = None
    save: str | None = None
    load: str | None = None
    save_on: Topology | None = None
    load_on: Topology | None = None
    checkpoint: int | None = None
    steps: int | None = None
    allow: Sequence[str] = ()
    kill_points: int = 0
    timeout: float = TIMEOUT
    config: Config = field(default_factory=Config)

    def check(self) -> None:
        """Refuse what cannot work, before anything is built or run."""
        if sys.platform != "linux":
            raise UsageError("rehearse needs Linux")
        for option, command in (("--start", self.start), ("--restart", self.restart)):
            if not isinstance(command, str) or not command.strip() or "\0" in command:
                raise UsageError(f"{option} takes a shell line, such as 'python train.py --out {{dir}}'")
        if "checkpoint" in placeholders_in(self.start):
            raise UsageError("--start has {checkpoint}, but nothing is saved before it; give that to --restart")
        if not self.folder and "dir" not in placeholders_in(self.start):
            raise UsageError("put {dir} where --start names its output folder, or name a fixed folder with --dir")
        if "processes" in placeholders_in(self.start + self.restart) and not (self.save_on or self.load_on):
            raise UsageError("{processes} stands for the P of a topology; give --save-on, such as 2x1")
        if unknown := [name for name in self.allow if name not in (*LOSSES, NOISE)]:
            raise UsageError(f"--allow takes {', '.join(LOSSES)} or {NOISE}, not {unknown[0]!r}")
        for option, number in (("--checkpoint", self.checkpoint), ("--steps", self.steps)):
            if number is not None and not (isinstance(number, int) and 1 <= number <= MOST_STEPS):
                raise UsageError(f"{option} takes a number from 1 to {MOST_STEPS:,}, not {number!r}")
        if not (math.isfinite(self.timeout) and self.timeout > 0):
            raise UsageError("--timeout takes a number of seconds above 0")


class _RecordAgainError(Exception):
    """A restart has shown that the first run must be recorded with other settings."""

    def __init__(self, recording: Recording, why: str) -> None:
        self.recording, self.why = recording, why


def rehearse(request: Request, say: Say) -> Results:
    request.check()
    run, began = describe_run(), time.monotonic()
    with contextlib.ExitStack() as ending:
        scratch = ending.enter_context(scratch_folder())
        folder = ending.enter_context(save_folder(request.folder, scratch))
        runs = Runs(request.start, request.restart, request.steps, request.timeout, folder, scratch, say)
        readers = ending.enter_context(readers_for(request.timeout, True, lambda _: None))
        rehearser = _Rehearser(request, runs, *_places(request, say), readers, say)
        found = rehearser.rehearse()
        sides = [rehearser.describe_side(side) for side in (0, 1)]
    (save, save_info, save_on), (load, load_info, load_on) = sides
    if found.answer == "no" and found.output:
        error = re.sub(r"(?m)^\[rank\d+\]: ?", "", rehearser.launches[1].output)
        found = revise(
            found, resembles=tuple(ids_matching("load-error", error, (save_info, load_info), save_on, load_on))
        )
    found = revise(found, start=request.start, restart=request.restart, allowed=tuple(dict.fromkeys(request.allow)))
    shown = {name: getattr(found, name) for name in ("start", "restart", "output", "summary")}
    found = revise(
        found, **{name: without_secrets(text, request.start, request.restart) for name, text in shown.items()}
    )
    run = revise(run, seconds=round(time.monotonic() - began, 1))
    return rehearsal_results(found, {save: save_info, load: load_info}, save, load, save_on, load_on, run)


def _places(request: Request, say: Say) -> tuple[Place, Place]:
    """Build the stacks. What is not given for the restart is as it was for the first run."""
    references = [request.save, request.load or request.save]
    imports = {name for file in programs_in(f"{request.start} {request.restart}") for name in _imports_of(file)}
    stacks: dict[str, Stack] = {}
    given = list(dict.fromkeys(filter(None, references)))
    for reference, chosen in zip(given, chosen_stacks(request.config, *([each] for each in given)), strict=True):
        if len(chosen) > 1:
            raise UsageError(f"{reference} stands for several stacks, and rehearse takes one for each side")
        stacks[reference] = with_imported_libraries(chosen[0], imports)
    built = dict(zip(stacks, build_stacks(list(stacks.values()), say), strict=True))
    save, load = (built.get(reference or "") for reference in references)
    return Place(save, request.save_on), Place(load, request.load_on or request.save_on)


def _imports_of(file: Path) -> set[str]:
    try:
        return imported_names(file.resolve())
    except UsageError:  # the command itself will say what is wrong with it
        return set()


@dataclass
class _Rehearser:
    request: Request
    runs: Runs
    save_place: Place
    load_place: Place
    readers: Readers
    say: Say
    launches: list[Launch] = field(default_factory=list)  # the first run and the first restart

    def rehearse(self) -> Rehearsal:
        recording = Recording(self.request.checkpoint or 1, keeps_values=self.save_place != self.load_place)
        while True:
            try:
                return self._try(recording)
            except _RecordAgainError as again:
                self.say(f"{again.why}, so the first run is made again")
                recording = again.recording

    def _try(self, recording: Recording) -> Rehearsal:
        runs, timeout = self.runs, self.request.timeout
        self.say("Running the command until it has saved and gone on")
        started = runs.first_run(self.save_place, recording, self.request.kill_points)
        self.launches = [started.launch]
        require_topology(started.launch, self.save_place, "--save-on")
        if unfit := answers.why_first_run_is_unfit(started, runs.needed_steps, timeout):
            return unfit
        self.say(f"Restarting from step {started.save.step:,}")
        restarted, resume = self._restart(started, self.load_place)
        self.launches.append(restarted.launch)
        require_topology(restarted.launch, self.load_place, "--load-on")
        if restarted.launch.trainers and not (recording.keeps_values or are_alike(started.launch, restarted.launch)):
            raise _RecordAgainError(replace(recording, keeps_values=True), "The restart has another Python or topology")
        if isinstance(resume, Rehearsal):
            return self._with_cause(resume, started)
        judgement = resume.judge()
        verdict = self._where_it_resumed(started, resume, judgement, recording) if "weights" in judgement.lost else ""
        found = self._with_control(started, restarted, resume, judgement, verdict)
        found = self._with_cause(found, started)
        return self._with_kills(found, started, restarted) if self.request.kill_points else found

    def _restart(self, started: Started, place: Place, warm_up: int = 0) -> tuple[Restarted, Resume | Rehearsal]:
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
        if not warm_up and step_with_same_weights(resume) != first and (count := warm_up_of(resume)):
            self.say(f"The restart takes {count_of(count, 'step')} before it loads, so it is made again")
            return self._restart(started, place, count)
        return restarted, resume

    def _where_it_resumed(self, started: Started, resume: Resume, judgement: Judgement, recording: Recording) -> str:
        """Say what it amounts to, if a restart with other weights has those of another step."""
        step, rank, saves = step_with_same_weights(resume), resume.ranks[0], started.director.saves
        batch = resume.restart.values(resume.first, rank, "data")
        has_its_batch = step is not None and step in resume.run.steps_with(batch, rank)
        earlier = [save.step for save in saves[: recording.checkpoint - 1]]
        if step and step - 1 in earlier:
            return f"The restart resumes from the save of step {step - 1:,}, and not from that of {resume.first - 1:,}."
        if step and has_its_batch and max(earlier, default=0) + 1 < step < resume.first and not recording.also_record:
            raise _RecordAgainError(replace(recording, also_record=step), f"The save holds step {step - 1:,}")
        if (step == 1 and has_its_batch) or (not step and {"optimizer", "data"} <= set(judgement.lost)):
            if not self.request.checkpoint and (number := _first_other_kind(started, recording.checkpoint)):
                raise _RecordAgainError(replace(recording, checkpoint=number), "The restart does not use this save")
            return f"The restart ignores the checkpoint of step {resume.first - 1:,}, and trains from the beginning."
        return ""

    def _with_control(
        self, started: Started, restarted: Restarted, resume: Resume, judgement: Judgement, verdict: str
    ) -> Rehearsal:
        """Restart once more, to tell noise from a loss. Meanwhile, the next checkpoints are compared."""
        is_clean = not judgement.losses
        with in_background(functools.partial(self._compare_next, started, restarted, is_clean)) as compared:
            self.say("Restarting again, as the control")
            control, second = self._restart(started, self.load_place, restarted.director.warm_up)
            differences = compared()
        if isinstance(second, Rehearsal):
            summary = f"One restart went on, but a second from the same copy did not. {second.summary}"
            return revise(second, summary=summary, deterministic=False)
        between = beside_each_other(resume, control)
        noise = between.judge()
        if noise.losses:
            judgement = answers.without_noise(judgement, noise)
        elif is_clean:
            self._judge_next(judgement, started, restarted, control, resume, differences)
        if restarted.launch.has_failed and not started.launch.has_failed:
            unfit = answers.why_restart_is_unfit(restarted.launch, restarted.steps, sys.maxsize, resume.first - 1, 0)
            assert unfit
            return unfit
        how = "bit for bit" if resume.rounds_alike else "within the tolerance for another stack or topology"
        judgement.remarks.insert(0, f"Steps {resume.first:,} to {resume.last:,} were compared, {how}.")
        framework = started.launch.trainer["framework"]
        found = answers.answer_of(judgement, resume.first - 1, framework, next(iter(noise.losses), None), verdict)
        traces = {"start": resume.run, "restart": resume.restart, "control": between.restart}
        curves = [Curve.model_validate({"launch": name, "points": trace.curve()}) for name, trace in traces.items()]
        return revise(found, deterministic=not noise.losses, curves=tuple(curve for curve in curves if curve.points))

    def _compare_next(self, one: Started | Restarted, other: Restarted, is_due: bool) -> CheckpointDifferences | None:
        """Return how the next saves of two launches differ, or None unless they saved after the same step."""
        self._stack_of(other.launch)
        ours = one.director.following if isinstance(one, Started) else next(iter(one.director.saves), None)
        theirs = next(iter(other.director.saves), None)
        if not (is_due and ours and theirs and ours.copy and theirs.copy):
            return None
        steps = ours.step - (one.save.step if isinstance(one, Started) else one.director.warm_up)
        if steps != theirs.step - other.director.warm_up:
            return None
        sides = SavedBy(ours, self._stack_of(one.launch)), SavedBy(theirs, self._stack_of(other.launch))
        return compare_saves(sides, are_alike(one.launch, other.launch), self.readers, self.runs.new_folder())

    def _judge_next(
        self,
        judgement: Judgement,
        started: Started,
        restarted: Restarted,
        control: Restarted,
        resume: Resume,
        differences: CheckpointDifferences | None,
    ) -> None:
        following = started.director.following
        first, second = (
            resume.first - 1 + saves[0].step - each.director.warm_up if (saves := each.director.saves) else None
            for each in (restarted, control)
        )
        if not (following and differences):
            if not following and first and first == second and first <= resume.last:
                detail = f"the restart saves after step {first:,}, where the first run saw no reason to."
                judgement.losses.append(Loss(lost="other", step=first, detail=detail))
            else:
                why = "the two runs save at different steps" if following else f"none came by step {resume.last:,}"
                judgement.remarks.append(f"No later checkpoint was compared, since {why}.")
            return
        # What differs between the two restarts too is a time stamp or the like.
        varying = self._compare_next(restarted, control, bool(differences.leaves)) or CheckpointDifferences()
        step = resume.first - 1 + following.step - started.save.step
        if lost := [path for path in differences.leaves if path not in varying.leaves]:
            more = f" So do {', '.join(first_few(lost[1:]))}." if lost[1:] else ""
            detail = f"every step is the same, but the save after step {step:,} differs at {lost[0]}"
            judgement.losses.append(
                Loss(lost="other", step=step, detail=f"{detail} ({differences.leaves[lost[0]]}).{more}")
            )
        elif differences.unread:
            judgement.unexamined["continuation"] = f"the next save differs, and {differences.unread[0]}"
        else:
            judgement.remarks.append(f"The next save, after step {step:,}, holds the same state in both runs.")
        if differences.random_states and not lost:
            names = join_with_and(first_few(differences.random_states[:3]))
            judgement.remarks.append(f"Random state in it differs, which changed no step: {names}.")

    def _with_cause(self, found: Rehearsal, started: Started) -> Rehearsal:
        """Restart with less changed, to learn whether the stack or the topology is why the answer is not yes."""
        saving, loading = self.save_place, self.load_place
        if saving == loading or not (found.lost or found.answer == "no"):
            return found

        def shows_it(place: Place, title: str) -> bool | None:
            self.say(f"Control: restarting with {title}")
            restarted, resume = self._restart(started, place)
            if restarted.steps and restarted.launch.topology != (place.topology or started.launch.topology):
                return None
            if isinstance(resume, Rehearsal):
                return None if resume.answer == "unknown" or found.lost else True
            judgement = resume.judge()
            if found.lost == ("other",) and not judgement.losses:
                differences = self._compare_next(started, restarted, True)
                return bool(differences and differences.leaves)
            return bool(found.lost) and set(found.lost) <= set(judgement.lost)

        cause: LossCause
        if (at_home := shows_it(saving, "nothing changed")) is not False:
            cause = "trainer" if at_home else "undetermined"
        elif saving.environment is loading.environment or saving.topology == loading.topology:
            cause = "topology" if saving.environment is loading.environment else "version"
        else:
            by_version = shows_it(replace(saving, environment=loading.environment), "only the stack changed")
            by_topology = shows_it(replace(saving, topology=loading.topology), "only the topology changed")
            causes: dict[tuple[bool | None, bool | None], LossCause] = {
                (True, True): "either",
                (True, False): "version",
                (False, True): "topology",
                (False, False): "both",
            }
            cause = causes.get((by_version, by_topology), "undetermined")
        return revise(found, cause=cause)

    def _with_kills(self, found: Rehearsal, started: Started, restarted: Restarted) -> Rehearsal:
        following, search = started.director.following, started.director.kill_points
        if found.answer in ("no", "unknown"):
            return revise(found, remarks=(*found.remarks, "No kill was tried, since the resume fails without one."))
        assert search
        points = search.sample() if following else []
        kills = tuple(self._restart_after(point, started, restarted, found) for point in self._tracked(points))
        return answers.with_kills(found, kills, search.count, started)

    def _tracked(self, points: Sequence[KillPoint]) -> Iterator[KillPoint]:
        for number, point in enumerate(points, 1):
            self.say(f"Kill {number} of {len(points)}: before the save {point.operation}")
            yield point
            shutil.rmtree(point.copy.path)

    def _restart_after(self, point: KillPoint, started: Started, unharmed: Restarted, found: Rehearsal) -> Kill:
        """A restart survives if it takes up either save as well as it does with no kill."""
        following, before = started.director.following, f"it {point.operation}"
        assert following and found.saved_at is not None
        written, warm_up = (*started.save.written, *following.written), unharmed.director.warm_up
        restarted = self.runs.restart_from(point.copy, written, self.load_place, started, STEPS_AFTER_A_KILL, warm_up)
        if unfit := answers.why_restart_is_unfit(
            restarted.launch, restarted.steps, 1, found.saved_at, self.runs.timeout
        ):
            error = without_secrets(unfit.output.rpartition("\n")[2], self.request.start, self.request.restart)
            if unfit.answer == "no":
                return Kill(before=before, survives=False, detail=f"the restart fails: {error}")
            return Kill(before=before, survives=None, detail=unfit.summary)
        firsts = [first for first in (found.saved_at + 1, following.step + 1) if first <= started.launch.steps]
        new = {}
        for first in firsts:
            judgement = resume_of(started, restarted, first).judge()
            is_noisy = found.deterministic is False
            losses = [loss for loss in judgement.losses if loss.lost not in found.lost]
            new[first] = [loss for loss in losses if not is_noisy or loss.lost in ("weights", "optimizer")]
            if not new[first]:
                return Kill(before=before, survives=True, detail=f"the restart goes on from step {first - 1:,}")
        if step_with_same_weights(resume_of(started, restarted, firsts[0])) == 1:
            return Kill(before=before, survives=False, detail="the restart trains from the beginning")
        first = min(new, key=lambda each: (new[each][0].lost == "weights", len(new[each])))
        detail = f"the restart is at neither step. Against step {first - 1:,}, {new[first][0].detail.removesuffix('.')}"
        return Kill(before=before, survives=False, detail=detail)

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
        used = {"transformers", "accelerate", "lightning", "deepspeed", "peft", "keras", "equinox", "optax"}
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


def _first_other_kind(started: Started, number: int) -> int | None:
    """Return the number of the first later save with another kind of file. Those before may be of the best model."""

    def kinds(paths: Sequence[Path]) -> set[str]:
        return {
            "".join(letter for letter in str(path) if not letter.isdigit()) for path in paths if len(path.parts) < 3
        }

    saves = started.director.saves
    later = enumerate(saves[number:], number + 1)
    return next((each for each, save in later if kinds(save.written) - kinds(saves[number - 1].written)), None)
