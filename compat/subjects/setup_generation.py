"""Generate the setups that a plan holds. Each hazard gets a turn alone, so that no other can hide it."""

import itertools
import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from compat.model.setup import USUAL_STEPS, Setup
from compat.model.topology import Topology, devices
from compat.subjects.workloads import Trainer, catalog


class Turn(NamedTuple):
    trainer: str
    hazards: tuple[str, ...]
    moves: list[tuple[Topology, Topology]]  # to draw from


def trainers_of(family: str) -> dict[str, Trainer]:
    return {name: each for name, each in catalog().trainers.items() if family in each.families and each.hazards}


def hazards_of(family: str) -> set[str]:
    return {f"{name}:{hazard}" for name, trainer in trainers_of(family).items() for hazard in trainer.hazards}


def generate_setups(
    family: str,
    count: int | None,
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
    only: Collection[str] = (),
    stored: Collection[Setup] = (),
) -> list[Setup]:
    """Return a setup for each turn that no `stored` one covers. A `count` cuts that short, or adds random pairs."""
    alone, pairs = [], list[Turn]()
    for trainer in trainers_of(family).values():
        moves = _moves(trainer, save_on, load_on)
        singles = [(), *((name,) for name in trainer.hazards)]
        doubles = [pair for pair in itertools.combinations(trainer.hazards, 2) if trainer.can_combine(*pair)]
        alone.append([turn for hazards in singles for turn in _turns(trainer, hazards, moves, only)])
        pairs += [turn for hazards in doubles for turn in _turns(trainer, hazards, moves, only)]
    # The trainers alternate, so that even a short run meets each.
    turns = [turn for row in itertools.zip_longest(*alone) for turn in row if turn]
    random.Random(f"{seed} {family}").shuffle(pairs)
    chosen = turns if count is None else [*turns, *pairs][:count]
    return [_draw_setup(turn, seed) for turn in chosen if not any(_covers(setup, turn) for setup in stored)]


def _moves(
    trainer: Trainer, save_on: Sequence[Topology], load_on: Sequence[Topology]
) -> list[tuple[Topology, Topology]]:
    """Return the moves to draw from. Half of them keep the topology, since that is how most people resume."""
    pairs = itertools.product(trainer.topologies, repeat=2)
    moves = [(one, target) for one, other in pairs for target in ([one] if trainer.is_loader else [one, other])]
    return [(one, other) for one, other in moves if one in (save_on or [one]) and other in (load_on or [other])]


def _turns(
    trainer: Trainer, hazards: tuple[str, ...], moves: list[tuple[Topology, Topology]], only: Collection[str]
) -> Iterator[Turn]:
    """A hazard that only matters under a resize gets one turn on more devices, and one on fewer."""
    if only and not any(f"{trainer.name}:{name}" in only for name in hazards):
        return
    choices = [moves]
    if any(trainer.hazards[name].resized for name in hazards):
        more = [(one, other) for one, other in moves if devices(one) < devices(other)]
        choices = [more, [(one, other) for one, other in moves if devices(one) > devices(other)]]
    yield from (Turn(trainer.name, hazards, some) for some in choices if some)


def _covers(setup: Setup, turn: Turn) -> bool:
    is_alike = (setup.trainer, setup.hazards) == (turn.trainer, turn.hazards)
    return is_alike and (setup.save_on, setup.load_on) in turn.moves


def _draw_setup(turn: Turn, seed: int) -> Setup:
    chance = random.Random(f"{seed} {turn}")
    save_on, load_on = chance.choice(turn.moves)
    steps = USUAL_STEPS if catalog().trainers[turn.trainer].is_loader else chance.randint(1, 5)
    return Setup(trainer=turn.trainer, hazards=turn.hazards, save_on=save_on, load_on=load_on, steps=steps)
