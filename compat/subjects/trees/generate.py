"""Generate cases with Hypothesis. Each switches on at most two hazards, so that one cannot hide the rest."""

import itertools
from collections.abc import Collection, Sequence

from hypothesis import strategies as st

from compat.model.case import Case, Node, Placement, map_leaves
from compat.model.files import revise
from compat.model.topology import Topology
from compat.subjects.drawing import draws
from compat.subjects.trees.families import FAMILIES, GUARDS, IMPLIED, MODES, Family, Route
from compat.subjects.trees.layout import even_unit, fit
from compat.subjects.trees.meshes import placements, sides
from compat.subjects.trees.shapes import ALIKE, MANY, trees
from compat.subjects.trees.source import EXTENDED_DTYPE


def generate(
    frameworks: tuple[str, str],
    count: int,
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
    only: Collection[str] = (),
) -> list[Case]:
    """The hazards take turns, so that even a short run meets each of them. With `only`, the others sit out."""
    family = FAMILIES[frameworks]
    turns = ["plain", *family.mixable, *family.alone]
    for position in range(len(turns) - 1, 1, -5):
        turns.insert(position, "plain")
    chosen = {turn: hazard for turn, hazard in enumerate(turns) if not only or hazard in only}
    share = -(-count // max(1, len(chosen)))
    streams = [
        draws(cases(family, hazard, save_on, load_on), f"{seed} {frameworks} {turn} {hazard}", share)
        for turn, hazard in chosen.items()
    ]
    found: dict[str, Case] = {}
    for stream in itertools.cycle(streams):
        if len(found) >= count:
            break
        case = next(stream)
        found.setdefault(case.id, case)
    return list(found.values())


def hazards_of(frameworks: tuple[str, str]) -> set[str]:
    return {"plain", *FAMILIES[frameworks].mixable, *FAMILIES[frameworks].alone}


@st.composite
def cases(
    draw: st.DrawFn, family: Family, hazard: str, save_on: Sequence[Topology], load_on: Sequence[Topology]
) -> Case:
    hazards = {hazard, IMPLIED.get(hazard, hazard)}
    if hazard in family.mixable and draw(st.integers(0, 2)) == 2:
        hazards.add(draw(st.sampled_from(family.mixable)))
    routes = next((routes for name, routes in family.routes.items() if name in hazards), family.usual)
    # A route that is bound to other topologies than the user's makes way for the usual ones.
    fitting = [route for route in routes if fits(route, save_on, load_on)]
    route = draw(st.sampled_from(fitting or family.usual))
    save = draw(sides(route.save, _common(save_on, route.save_on, family.save_on)))
    load = draw(sides(route.load, _common(load_on, route.load_on, family.load_on)))
    if not load_on and save.framework == load.framework and save.topology in (route.load_on or family.load_on):
        load = draw(st.sampled_from([load] * 4 + [revise(save, format=route.load)]))
    seeds = itertools.count(draw(st.integers(0, 1 << 20)))
    alike: dict[Node, dict[str, Placement]] = {}

    def place(leaf: Node) -> Node:
        if leaf.text == MANY:
            return revise(leaf, text="", seed=next(seeds))
        drawn: dict[str, Placement] = {
            "save": draw(placements(len(leaf.shape), save)),
            "load": draw(placements(len(leaf.shape), load)),
        }
        # Sharding or gathering would make a copy, which is contiguous and shares nothing.
        if leaf.order != "C" or (leaf.tied and save.framework != load.framework):
            drawn["save"] = None
        if leaf.tied or leaf.text == ALIKE:
            drawn = alike.setdefault(revise(leaf, key=""), drawn)
        if leaf.tied:
            return revise(leaf, **drawn)
        leaf = revise(leaf, text="") if leaf.text == ALIKE else leaf
        return revise(leaf, seed=next(seeds), **drawn)

    modes = load.integration.modes or [mode for name, mode in MODES.items() if name in hazards] or family.modes
    tree = draw(trees(hazards))
    if "torch" in (save.framework, load.framework):
        tree = map_leaves(tree, lambda leaf: _for_torch(leaf, save.framework, load.framework))
    case = Case(
        tree=map_leaves(tree, place),
        save=revise(save, options=route.save_options),
        load=revise(load, options=route.load_options, x64="x64-off" not in hazards),
        mode=draw(st.sampled_from(modes)),
    )
    guard = next((name for name in GUARDS if name in hazards), None)
    return _guarded(fit(case), guard) if guard else fit(case)


def fits(route: Route, save_on: Sequence[Topology], load_on: Sequence[Topology]) -> bool:
    """Whether it can run on any of the topologies that were asked for."""
    return all(
        not asked or _common(asked, own, ()) for asked, own in ((save_on, route.save_on), (load_on, route.load_on))
    )


def _common(asked: Sequence[Topology], allowed: Sequence[Topology], usual: Sequence[Topology]) -> Sequence[Topology]:
    return [each for each in asked if each in (allowed or [each])] if asked else allowed or usual


def _for_torch(leaf: Node, save: str, load: str) -> Node:
    """Beside torch, NumPy has no bfloat16 or float8, and it is tensors that can be non-contiguous."""
    if leaf.kind not in ("numpy", "numpy-scalar") or (leaf.order != "C" and save == "jax"):
        return leaf
    is_tensor = save != load or leaf.order != "C" or EXTENDED_DTYPE.fullmatch(leaf.dtype)
    return revise(leaf, kind="array") if is_tensor else leaf


def _guarded(case: Case, guard: str) -> Case:
    """Give the first leaf room to get smaller, and values that a cast to float16 must lose."""
    first, *others = case.tree.children
    size = max(first.shape[0], 2 * even_unit(first, case, 0))
    first = revise(first, dtype="float32", shape=(size, *first.shape[1:]))
    return revise(case, guard=guard, tree=revise(case.tree, children=(first, *others)))
