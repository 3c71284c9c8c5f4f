"""Put what the launches of a rehearsal showed into an answer, with what to do about it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

from compat.judge.losses import Judgement
from compat.model.files import MATRIX, parse_toml, revise
from compat.model.rehearsal import LOSSES, PART_OF, Kill, Loss, Lost, PartWord, Rehearsal
from compat.model.setup import PARTS, Part
from compat.model.verdicts import Word
from compat.model.wording import count_of, join_with_and
from compat.processes.group import FROM_OUTSIDE, describe_ending
from compat.processes.scrub import scrub
from compat.rehearsal.launch import Launch
from compat.rehearsal.runs import Started
from compat.worker.failures import MACHINE_ERROR

LINES_SHOWN, LONGEST_LINE = 20, 400
# torchrun prints this after the traceback that matters.
LAUNCHER_REPORT = re.compile(r"(?m)^[WE]\d{4} .*torch/distributed/elastic/multiprocessing/")
MISTYPED = re.compile(r"(?im)^usage: |^Error: No such option|: can't open file |: No module named \S+$")
NOT_INSTALLED = re.compile(r"ModuleNotFoundError: No module named '(\w+)")
WORDS: dict[Lost, str] = {"weights": "the weights", "optimizer": "the optimiser", "schedule": "the schedule"}
RESTORED = "The weights, the optimiser and the schedule come back from step {:,}"


@cache
def cure_for(lost: Lost | Literal["kill"], framework: str) -> str:
    cures: dict[str, str] = parse_toml(MATRIX / "cures.toml")[lost]
    return f"To fix it, {cures.get(framework) or cures['any']}"


def last_lines(found: Launch) -> str:
    output = found.output
    if (report := LAUNCHER_REPORT.search(output)) and "Traceback" in output[: report.start()]:
        output = output[: report.start()]
    lines = [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in scrub(output).split("\n")]
    return "\n".join([line[:LONGEST_LINE] for line in lines if line][-LINES_SHOWN:])


def _unknown(summary: str, failed: Launch | None = None, saved_at: int | None = None) -> Rehearsal:
    return Rehearsal(answer="unknown", summary=summary, output=last_lines(failed) if failed else "", saved_at=saved_at)


def why_first_run_is_unfit(started: Started, needed_steps: int, timeout: float) -> Rehearsal | None:
    """Return the answer `unknown`, with what to change, unless the run saved and took enough steps after that."""
    found, director, save = started.launch, started.director, started.director.chosen
    if found.ending == "shared a rank":
        return _unknown("Two processes trained as the same rank. Give a command that runs one training job.")
    steps = count_of(found.steps, "step")
    if found.has_failed:
        return _unknown(f"The command fails by itself: it {describe_ending(found.status)} after {steps}.", found)
    if save and found.steps - save.step >= needed_steps:
        return None
    is_late = found.ending == "timed out"
    seen = f"in {timeout:g} s" if is_late else "before the command ended"
    wait = ", or raise --timeout" if is_late else ""
    if not found.trainers and not found.has_framework:
        return _unknown(
            f"No Python was seen to import torch or JAX {seen}. The watcher gets into Python through PYTHONPATH, so "
            f"leave out `python -I`, `-E` and `-S`, and let no script replace that variable{wait}.",
            found,
        )
    if not found.trainers:
        return _unknown(
            f"No training step was seen {seen}. A step is the update of a `torch.optim` optimiser or of Keras, or a "
            f"call that takes a gradient with JAX. Give a command that trains in one of these ways{wait}.",
            found,
        )
    if not save:
        saves = f"Only {count_of(len(director.saves), 'save')}" if director.saves else "No save"
        verb = "were" if director.saves[1:] else "was"
        change = "Lower --checkpoint, or have it save more often" if director.saves else "Have it save early"
        return _unknown(
            f"{saves} {verb} seen in {steps}, {seen}. {change}, into {{dir}} or the folder of --dir{wait}. "
            "Logs, and what is saved before the first step, do not count."
        )
    after = count_of(found.steps - save.step, "step")
    return _unknown(
        f"The run saved after step {save.step:,}, and took {after} more {seen}, where {needed_steps} are needed. "
        f"Have it train longer or save earlier{wait}.",
        saved_at=save.step,
    )


def why_restart_is_unfit(
    found: Launch, steps: int, needed_steps: int, saved_at: int, timeout: float
) -> Rehearsal | None:
    """Return the answer for a restart that did not take enough steps to be compared."""
    if found.has_failed:
        ending = describe_ending(found.status)
        is_killed = -found.status in FROM_OUTSIDE or found.status - 128 in FROM_OUTSIDE
        missing = NOT_INSTALLED.search(found.output) if "pickle" not in found.output.lower() else None
        if is_killed or MACHINE_ERROR.search(found.output):
            return _unknown(f"The restart {ending}, which comes from the machine and not the resume.", found, saved_at)
        if missing and not found.trainers:
            return _unknown(f"The restart lacks the module {missing[1]}. Add its package with --with.", found, saved_at)
        if found.status in (126, 127) or MISTYPED.search(found.output):
            return _unknown(f"The command of --restart is wrong in itself: it {ending}.", found, saved_at)
        when = f"after {count_of(steps, 'step')}" if found.trainers else "before its first step"
        summary = f"The restart from step {saved_at:,} fails: it {ending} {when}."
        return revise(_unknown(summary, found, saved_at), answer="no", **dict.fromkeys(PARTS, "no"))
    if steps >= needed_steps and found.ending != "shared a rank":
        return None
    if found.ending == "timed out":
        summary = f"The restart took {count_of(steps, 'step')} in {timeout:g} s. If it is slow, raise --timeout."
    else:
        summary = f"The restart ended after {count_of(steps, 'step')}, where {needed_steps} are needed. Have it go on."
    return _unknown(summary, found, saved_at)


def without_noise(found: Judgement, noise: Judgement) -> Judgement:
    """Drop each loss that the noise between two restarts could account for. The restored state is still exact."""

    def holds(loss: Loss) -> bool:
        is_restored_state = loss.lost in ("weights", "optimizer")
        is_seen_between = any(each.lost == loss.lost and each not in noise.inferred for each in noise.losses)
        return loss not in found.inferred and (is_restored_state or not is_seen_between)

    return Judgement(list(filter(holds, found.losses)), unexamined=found.unexamined)


def answer_of(found: Judgement, saved_at: int, framework: str, noise: Loss | None, verdict: str = "") -> Rehearsal:
    """Return the answer for a restart that was compared. `verdict` says in other words what the losses amount to."""
    parts: dict[Part, PartWord] = {part: "unknown" if part in found.unexamined else "yes" for part in PARTS}
    parts |= {"continuation": "no"} if found.lost else {"continuation": "unknown"} if noise else {}
    parts |= {PART_OF[name]: "no" for name in found.lost}
    stored = (parts["weights"], parts["training"])
    answer: Word = "no" if "no" in stored else "care" if found.lost or noise else "yes"
    if answer != "no" and ("unknown" in stored or (found.unexamined and not found.lost)):
        answer = "unknown"
    remarks = list(found.remarks)
    if noise:
        remarks.append(f"The trainer is not deterministic. Between two restarts from the same copy, {_noise(noise)}")
    losses = sorted(found.losses, key=lambda loss: LOSSES.index(loss.lost))
    return Rehearsal(
        answer=answer,
        weights=parts["weights"],
        training=parts["training"],
        continuation=parts["continuation"],
        saved_at=saved_at,
        lost=found.lost,
        differences=tuple(revise(loss, cure=loss.cure or cure_for(loss.lost, framework)) for loss in losses),
        summary=verdict or _summary(answer, found, saved_at),
        remarks=tuple(remarks),
    )


def _noise(loss: Loss) -> str:
    if loss.lost in ("weights", "optimizer"):
        return f"{WORDS[loss.lost]} differ{'' if loss.lost == 'weights' else 's'} from the start."
    what = {"data": "gets other batches", "random": "draws other random numbers", "schedule": "has other settings"}
    if loss.lost not in what:
        return f"step {loss.step:,} gives other numbers from the same state and batch."
    return f"step {loss.step:,} {what[loss.lost]}. Seeding each generator, and saving its state, may end that."


def _summary(answer: Word, found: Judgement, saved_at: int) -> str:
    restored = RESTORED.format(saved_at)
    if answer == "no":
        names: Sequence[str] = [WORDS[name] for name in found.lost if name in WORDS]
        verb = "does" if names in (["the optimiser"], ["the schedule"]) else "do"
        return f"{join_with_and(names).capitalize()} {verb} not come back from step {saved_at:,}."
    if answer == "unknown":
        return f"Not all could be compared: {'; '.join(dict.fromkeys(found.unexamined.values()))}."
    if answer == "yes":
        return f"{restored}, and the run goes on as if it had never stopped."
    if found.lost:
        return f"{restored}, but the run goes on differently."
    return f"{restored}. The trainer is not deterministic, so whether the run goes on the same cannot be told."


def with_kills(found: Rehearsal, kills: Sequence[Kill], points: int, started: Started) -> Rehearsal:
    """Add what the restarts made of a killed save. One that loses the checkpoint makes the answer `no`."""
    following, failed = started.director.following, [kill for kill in kills if kill.survives is False]
    unjudged = [kill for kill in kills if kill.survives is None]
    if not (following and kills):
        summary = "No second save was seen that could be killed. Have the run save twice, early."
        return revise(found, answer="unknown", summary=summary, remarks=(found.summary, *found.remarks))
    tried = f"{len(kills):,} of its {points:,}" if len(kills) < points else f"each of its {points:,}"
    remark = f"The save after step {following.step:,} was killed at {tried} points, and the job was restarted."
    found = revise(found, kills=tuple(kills), remarks=(*found.remarks, remark))
    if failed:
        detail = f"when the save is killed before {failed[0].before}, {failed[0].detail}."
        cure = cure_for("kill", started.launch.trainer["framework"])
        return revise(
            found,
            answer="no",
            **dict.fromkeys(PARTS, "no"),
            lost=("weights", *found.lost),
            differences=(Loss(lost="weights", step=following.step, detail=detail, cure=cure), *found.differences),
            summary=f"A kill during the save loses the run, at {len(failed):,} of {count_of(len(kills), 'point')}.",
            remarks=(f"With no kill: {found.summary}", *found.remarks),
        )
    if unjudged:
        summary = f"After a kill before {unjudged[0].before}, there was nothing to judge. {unjudged[0].detail}"
        return revise(found, answer="unknown", summary=summary, remarks=(found.summary, *found.remarks))
    return revise(found, summary=f"{found.summary} A kill during a save loses nothing more.")
