"""Restart a trainer from what each kill of its save has left, for `rehearse --fault kill`."""

import shutil

from compat.judge.losses import judge_resume
from compat.model.files import revise
from compat.model.rehearsal import Kill, Rehearsal
from compat.rehearsal import answers
from compat.rehearsal.commands import without_secrets
from compat.rehearsal.director import STEPS_AFTER_A_KILL
from compat.rehearsal.kills import KillPoint
from compat.rehearsal.runs import (
    Restarted,
    Started,
    resume_of,
)
from compat.workflows.rehearsing.rehearser import Rehearser


def with_kills(rehearser: Rehearser, found: Rehearsal, started: Started, restarted: Restarted) -> Rehearsal:
    following, search = started.director.following, started.director.kill_points
    if found.answer in ("no", "unknown"):
        return revise(found, remarks=(*found.remarks, "No kill was tried, since the resume fails without one."))
    assert search
    points = search.sample() if following else []
    kills = []
    for number, point in enumerate(points, 1):
        rehearser.say(f"Kill {number} of {len(points)}: before the save {point.operation}")
        kills.append(_restart_after(rehearser, point, started, restarted, found))
        shutil.rmtree(point.copy.path)
    return answers.with_kills(found, kills, search.count, started)


def _restart_after(
    rehearser: Rehearser, point: KillPoint, started: Started, unharmed: Restarted, found: Rehearsal
) -> Kill:
    """A restart survives if it takes up either save as well as it does with no kill."""
    following, before = started.director.following, f"it {point.operation}"
    assert following and found.saved_at is not None
    written, warm_up = (*started.save.written, *following.written), unharmed.director.warm_up
    restarted = rehearser.runs.restart_from(
        point.copy, written, rehearser.load_place, started, STEPS_AFTER_A_KILL, warm_up
    )
    if unfit := answers.why_restart_is_unfit(
        restarted.launch, restarted.steps, 1, found.saved_at, rehearser.runs.timeout
    ):
        error = without_secrets(unfit.output.rpartition("\n")[2], rehearser.request.start, rehearser.request.restart)
        if unfit.answer == "no":
            return Kill(before=before, survives=False, detail=f"the restart fails: {error}")
        return Kill(before=before, survives=None, detail=unfit.summary)
    firsts = [first for first in (found.saved_at + 1, following.step + 1) if first <= started.launch.steps]
    new = {}
    for first in firsts:
        judgement = judge_resume(resume_of(started, restarted, first))
        is_noisy = found.deterministic is False
        losses = [loss for loss in judgement.losses if loss.lost not in found.lost]
        new[first] = [loss for loss in losses if not is_noisy or loss.lost in ("weights", "optimizer")]
        if not new[first]:
            return Kill(before=before, survives=True, detail=f"the restart goes on from step {first - 1:,}")
    if resume_of(started, restarted, firsts[0]).step_with_same_weights == 1:
        return Kill(before=before, survives=False, detail="the restart trains from the beginning")
    first = min(new, key=lambda each: (new[each][0].lost == "weights", len(new[each])))
    detail = f"the restart is at neither step. Against step {first - 1:,}, {new[first][0].detail.removesuffix('.')}"
    return Kill(before=before, survives=False, detail=detail)
