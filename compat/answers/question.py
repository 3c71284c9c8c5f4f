"""A whole question, as `ask` takes it, and the answer for each of its workloads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compat.answers.answer import Answer, best_first, by_workload
from compat.answers.answerer import Answerer, workloads_between
from compat.answers.sides import Side, find_sides, pairs_of
from compat.model.errors import UsageError
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.model.topology import Topology, devices, parse_topology
from compat.stacks.catalog import Stack
from compat.subjects.training.catalog import catalog


@dataclass(frozen=True)
class Question:
    save: Side
    load: Side
    on: tuple[Topology, Topology] | None = None  # without, the topology stays as it is

    @property
    def move(self) -> Move:
        if not self.on or self.on[0] == self.on[1]:
            return "same"
        before, after = map(devices, self.on)
        return "resplit" if before == after else "fewer" if after < before else "more"


def questions(
    answerer: Answerer, references: tuple[str, str], on: tuple[str | None, str | None], own: Mapping[str, Stack]
) -> list[Question]:
    """There are two if both sides hold both frameworks."""
    if on[1] and not on[0]:
        raise UsageError("give --save-on too: the answer depends on whether the number of devices falls or rises")
    saves, loads = (find_sides(reference, answerer.sides, own) for reference in references)
    return [
        Question(save, load, (_topology(on[0], save), _topology(on[1] or on[0], load)) if on[0] else None)
        for save, load in pairs_of(saves, loads)
    ]


def answers_to(answerer: Answerer, asked: Sequence[Question], workloads: Sequence[str]) -> dict[Answer, Question]:
    """What works comes first."""
    if unknown := [name for name in workloads if name not in catalog().workloads]:
        raise UsageError(f"there is no workload {unknown[0]!r}; there are {', '.join(catalog().workloads)}")
    found = {
        answerer.answer(name, each.save, each.load, each.move): each
        for each in asked
        for name in workloads or workloads_between(each.save.framework, each.load.framework)
    }
    return {answer: found[answer] for answer in best_first(by_workload(found).values())}


def _topology(text: str, side: Side) -> Topology:
    """A bare number counts devices. In torch each device is a rank, however many a machine has."""
    try:
        topology = parse_topology(f"1x{text}" if text.isdigit() else text, to_run=False)
    except ValueError as error:
        raise UsageError(f"{text!r} is neither a number of devices nor processes x devices each, as in 2x4") from error
    return topology if RUNTIMES[side.framework].several_devices else f"{devices(topology)}x1"
