"""Hold several loads of one checkpoint to each other, where nobody recorded what was saved."""

from collections.abc import Mapping
from dataclasses import replace

from compat.judge.trees import Rules, compare
from compat.model.verdicts import FAILURES, Symptom
from compat.worker.records import Record

# Which types of array and container come back is the recipe's choice.
RULES = Rules(across_frameworks=True)


def disagreements(states: Mapping[str, Record]) -> dict[str, Symptom]:
    """For each load that may be wrong, the worst way in which it differs from another. Only a majority is right."""
    camps: list[list[str]] = []
    for name, state in states.items():
        camp = next((camp for camp in camps if not worst_difference(states[camp[0]], state)), None)
        if camp is None:
            camps.append([name])
        else:
            camp.append(name)
    found = {}
    for camp in camps:
        if len(camp) <= len(states) / 2:
            witness = max((other for other in camps if other is not camp), key=len)[0]
            for name in camp:
                if symptom := worst_difference(states[witness], states[name]):
                    found[name] = replace(symptom, text=f"differs from {witness} at {symptom.text}")
    return found


def worst_difference(one: Record, other: Record) -> Symptom | None:
    return min(compare(one, other, None, RULES), key=lambda symptom: FAILURES.index(symptom.verdict), default=None)
