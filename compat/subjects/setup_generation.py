"""Generate training setups with Hypothesis. Each hazard first gets a turn alone, so that no other can hide it."""

import itertools
from collections.abc import Collection, Sequence

from hypothesis import strategies as st

from compat.model.setup import USUAL_STEPS, Setup
from compat.model.topology import Topology
from compat.subjects.drawing import draws
from compat.subjects.workloads import Trainer, catalog

# A turn names a trainer, and the hazards that one setup is sure to have.
Turn = tuple[str, tuple[str, ...]]


def hazards_of(family: str) -> set[str]:
    return {f"{name}:{hazard}" for name, trainer in _trainers(family).items() for hazard in trainer.hazards}


def turns_of(family: str) -> list[Turn]:
    """Return the turns of the first round. The trainers alternate, so that even a short run meets each."""
    columns = []
    for name, trainer in _trainers(family).items():
        pairs = itertools.combinations(trainer.hazards, 2) if trainer.every_pair else ()
        chosen = [(), *((hazard,) for hazard in trainer.hazards), *(p for p in pairs if trainer.can_combine(*p))]
        columns.append([(name, hazards) for hazards in chosen])
    return [turn for row in itertools.zip_longest(*columns) for turn in row if turn]


def generate_setups(
    family: str,
    count: int,
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
    only: Collection[str] = (),
    stored: Collection[Setup] = (),
) -> list[Setup]:
    """Return a setup for each turn that no `stored` one covers, and then setups with two hazards, up to `count`."""
    trainers, covered = _trainers(family), {(setup.trainer, setup.hazards) for setup in stored}
    moves = {name: _moves(trainer, save_on, load_on) for name, trainer in trainers.items()}
    turns = [
        (name, hazards)
        for name, hazards in turns_of(family)
        if moves[name] and (not only or any(f"{name}:{hazard}" in only for hazard in hazards))
    ]
    first = [turn for turn in turns[:count] if turn not in covered]
    found = [next(draws(_setups(*turn, moves[turn[0]]), f"{seed} {turn}", 1)) for turn in first]
    if singles := [turn for turn in turns if len(turn[1]) == 1 and _partners(*turn)]:
        pairs = st.sampled_from(singles).flatmap(lambda turn: _pairs(*turn, moves[turn[0]]))
        found += itertools.islice(draws(pairs, f"{seed} {family} pairs", count), max(0, count - len(turns)))
    return list(dict.fromkeys(found))


def _trainers(family: str) -> dict[str, Trainer]:
    return {name: each for name, each in catalog().trainers.items() if family in each.families and each.hazards}


def _moves(trainer: Trainer, save_on: Sequence[Topology], load_on: Sequence[Topology]) -> list[tuple[str, str]]:
    """Return the moves to draw from. Half of them keep the topology, since that is how most people resume."""
    pairs = itertools.product(trainer.topologies, repeat=2)
    moves = [(one, target) for one, other in pairs for target in ([one] if trainer.is_loader else [one, other])]
    return [(one, other) for one, other in moves if one in (save_on or [one]) and other in (load_on or [other])]


@st.composite
def _setups(draw: st.DrawFn, name: str, hazards: tuple[str, ...], moves: Sequence[tuple[str, str]]) -> Setup:
    save_on, load_on = draw(st.sampled_from(moves))
    steps = USUAL_STEPS if catalog().trainers[name].is_loader else draw(st.sampled_from((USUAL_STEPS, 1, 2, 4, 5)))
    return Setup(trainer=name, hazards=hazards, save_on=save_on, load_on=load_on, steps=steps)


def _partners(name: str, hazards: tuple[str, ...]) -> list[str]:
    trainer = catalog().trainers[name]
    return [other for other in trainer.hazards if trainer.can_combine(hazards[0], other)]


def _pairs(name: str, hazards: tuple[str, ...], moves: Sequence[tuple[str, str]]) -> st.SearchStrategy[Setup]:
    trainer = catalog().trainers[name]
    return st.sampled_from(_partners(name, hazards)).flatmap(
        lambda other: _setups(name, tuple(each for each in trainer.hazards if each in (*hazards, other)), moves)
    )
