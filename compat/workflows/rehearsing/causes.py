"""Restart with less changed, to learn whether the stack or the topology is why a resume fails."""

from dataclasses import replace

from compat.judge.losses import judge_resume
from compat.model.files import revise
from compat.model.rehearsal import LossCause, Rehearsal
from compat.rehearsal.commands import Place
from compat.rehearsal.runs import (
    Started,
)
from compat.workflows.rehearsing.rehearser import Rehearser


def with_cause(rehearser: Rehearser, found: Rehearsal, started: Started) -> Rehearsal:
    saving, loading = rehearser.save_place, rehearser.load_place
    if saving == loading or not (found.lost or found.answer == "no"):
        return found

    def shows_it(place: Place, title: str) -> bool | None:
        rehearser.say(f"Control: restarting with {title}")
        restarted, resume = rehearser.restart(started, place)
        if restarted.steps and restarted.launch.topology != (place.topology or started.launch.topology):
            return None
        if isinstance(resume, Rehearsal):
            return None if resume.answer == "unknown" or found.lost else True
        judgement = judge_resume(resume)
        if found.lost == ("other",) and not judgement.losses:
            differences = rehearser.compare_next(started, restarted, True)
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
