"""Generate cases with Hypothesis. Each switches on at most two hazards, so that one cannot hide the rest."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import get_args

import hypothesis
from hypothesis import strategies as st

from compat.cases.families import FAMILIES, Family
from compat.cases.layout import even_unit, fit
from compat.cases.meshes import placements, sides
from compat.cases.model import STEPS, Case, Guard, Node, Placement, map_leaves
from compat.cases.trees import ALIKE, trees
from compat.files import replace
from compat.topology import Topology

GUARDS = get_args(Guard)
# Hypothesis starts to mutate earlier examples after its first ten, which would give near-duplicates.
DRAWS_PER_BATCH = 8


def generate(
    frameworks: tuple[str, str],
    count: int,
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
) -> list[Case]:
    """The hazards take turns, so that even a short run meets each of them."""
    family = FAMILIES[frameworks]
    turns = ["plain", *family.hazards, *GUARDS]
    for position in range(len(turns) - 1, 1, -5):
        turns.insert(position, "plain")
    share = -(-count // len(turns))
    streams = [
        _draws(cases(family, hazard, save_on, load_on), f"{seed} {frameworks} {turn} {hazard}", share)
        for turn, hazard in enumerate(turns)
    ]
    found: dict[str, Case] = {}
    for stream in itertools.cycle(streams):
        if len(found) >= count:
            break
        case = next(stream)
        found.setdefault(case.id, case)
    return list(found.values())


def _draws(strategy: st.SearchStrategy[Case], seed: str, wanted: int) -> Iterator[Case]:
    drawn: list[Case] = []
    for batch in itertools.count():

        @hypothesis.seed(int.from_bytes(hashlib.sha256(f"{seed} {batch}".encode()).digest()))
        @hypothesis.settings(
            max_examples=1 + min(wanted, DRAWS_PER_BATCH),
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(strategy)
        def collect(case: Case) -> None:
            drawn.append(case)

        collect()
        yield from drawn[1:]  # the first example is always the simplest, whatever the seed
        drawn.clear()


@st.composite
def cases(
    draw: st.DrawFn, family: Family, hazard: str, save_on: Sequence[Topology], load_on: Sequence[Topology]
) -> Case:
    hazards = {hazard}
    if hazard in family.mixable and draw(st.integers(0, 2)) == 2:
        hazards.add(draw(st.sampled_from(family.mixable)))
    formats = draw(family.formats(hazards))
    save = draw(sides(formats.save, save_on or formats.save_on or family.save_on))
    load = draw(sides(formats.load, load_on or formats.load_on or family.load_on))
    if not (save_on or load_on) and save.topology in (formats.load_on or family.load_on):
        load = draw(st.sampled_from([load] * 4 + [replace(save, format=formats.load)]))
    seeds = itertools.count(draw(st.integers(0, 1 << 20)))
    alike: dict[Node, dict[str, Placement]] = {}

    def place(leaf: Node) -> Node:
        drawn = {step: draw(placements(len(leaf.shape), side)) for step, side in zip(STEPS, (save, load), strict=True)}
        if leaf.text == ALIKE:
            drawn = alike.setdefault(replace(leaf, key=""), drawn)
            leaf = replace(leaf, text="")
        return replace(leaf, seed=next(seeds), **drawn)

    case = Case(
        tree=map_leaves(draw(trees(hazards)), place),
        save=replace(save, options=formats.save_options),
        load=replace(load, options=formats.load_options),
        mode=draw(family.modes(hazards)),
    )
    return _guarded(fit(case), hazard) if hazard in GUARDS else fit(case)


def _guarded(case: Case, guard: str) -> Case:
    """Give the first leaf room to get smaller, and values that a cast to float16 must lose."""
    first, *others = case.tree.children
    size = max(first.shape[0], 2 * even_unit(first, case, 0))
    first = replace(first, dtype="float32", shape=(size, *first.shape[1:]))
    return replace(case, guard=guard, tree=replace(case.tree, children=(first, *others)))
