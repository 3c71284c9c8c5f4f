"""Generate cases with Hypothesis. Each switches on at most two hazards, so that one cannot hide the rest."""

import functools
import itertools
import unicodedata
from collections.abc import Collection, Iterator, Sequence, Set
from typing import Any

from hypothesis import strategies as st

from compat.model.case import Case, Node, Placement, Side, format_named, map_leaves
from compat.model.files import revise
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology, devices
from compat.subjects.drawing import draws
from compat.subjects.trees.features import JOINERS
from compat.subjects.trees.hazards import (
    CONTAINER_HAZARDS,
    DTYPES,
    FAMILIES,
    GUARDS,
    IMPLIED,
    KEYS,
    MODES,
    SIZE_ROUTES,
    SMALL_JAX,
    SMALL_TORCH,
    SPECIAL_LEAVES,
    CaseFamily,
    Route,
)
from compat.subjects.trees.source import EXTENDED_DTYPE, KEY_WORDS
from compat.subjects.trees.variants import even_unit, fit

AXIS_NAMES = (("x", "y", "z"), ("data", "model", "expert"), ("y", "x", "z"))
NAMES = ("params", "dense", "kernel", "bias", "scale", "embed", "mu", "nu", "layer_0", "Conv_1", "head", "count")
SCALARS = {
    "int": ("0", "7", "-1", str(2**31), str(2**63 - 1), str(-(2**63))),
    "float": ("0.1", "-0.0", "1e-310", "inf", "nan", "3.0"),
    "bool": ("True", "False"),
}
STRINGS = ("adamw", "", "größe 重み", 'two\nlines "quoted" </b>', "12")
ALIKE = "alike"  # marks the leaves that must get the same placements
MANY = "many"  # and those that are too many to draw placements for
LARGE = Node(dtype="int32", shape=(480, 480), fill="bits")  # random, so that no library can compress it
MANY_LEAVES = 2000
HUGE = "huge"
HUGE_SHAPE = (16_400, 32_768)  # of four bytes each, which is just over 2 GiB


def generate(
    frameworks: tuple[str, str],
    count: int,
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
    only: Collection[str] = (),
) -> list[Case]:
    """Return `count` cases. The hazards, or those in `only`, take turns, so that even a short run meets each."""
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


def pairs_of(family: CaseFamily) -> list[tuple[str, str]]:
    """Return the pairs that one case can hold. It has one pair of formats and one mode, and an array has one dtype."""

    def can_meet(pair: tuple[str, str]) -> bool:
        formats = {frozenset((r.save, r.load) for r in family.routes[name]) for name in pair if name in family.routes}
        return len(formats) < 2 and not any(set(pair) <= kind.keys() for kind in (MODES, DTYPES))

    return list(filter(can_meet, itertools.combinations(dict.fromkeys(family.mixable), 2)))


def paired_cases(frameworks: tuple[str, str], seed: int, only: Collection[str] = ()) -> list[Case]:
    """Return a case for each pair of hazards. Cases are so cheap that no pair need share one, and so none is hidden."""
    family = FAMILIES[frameworks]
    pairs = [pair for pair in pairs_of(family) if not only or set(pair).intersection(only)]
    return [next(draws(cases(family, one, (), (), other), f"{seed} {one} {other}", 1)) for one, other in pairs]


def hazards_of(frameworks: tuple[str, str]) -> set[str]:
    return {"plain", *FAMILIES[frameworks].mixable, *FAMILIES[frameworks].alone}


@st.composite
def cases(
    draw: st.DrawFn,
    family: CaseFamily,
    hazard: str,
    save_on: Sequence[Topology],
    load_on: Sequence[Topology],
    partner: str = "",
) -> Case:
    hazards = {hazard, IMPLIED.get(hazard, hazard)}
    if partner:
        hazards.add(partner)
    elif hazard in family.mixable and draw(st.integers(0, 2)) == 2:
        hazards.add(draw(st.sampled_from(family.mixable)))
    routes = next((routes for name, routes in family.routes.items() if name in hazards), family.usual)
    # A route that is bound to other topologies than the user's makes way for the usual ones.
    fitting = [route for route in routes if fits(route, save_on, load_on)]
    route = draw(st.sampled_from(fitting or family.usual))
    save = draw(sides(route.save, _choose_topologies(save_on, route.save_on, family.save_on)))
    load = draw(sides(route.load, _choose_topologies(load_on, route.load_on, family.load_on)))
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

    modes = load.tree_format.modes or [mode for name, mode in MODES.items() if name in hazards] or family.modes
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
    return _add_guard(fit(case), guard) if guard else fit(case)


def fits(route: Route, save_on: Sequence[Topology], load_on: Sequence[Topology]) -> bool:
    """Return whether the route can run on any of the topologies that were asked for."""
    return all(
        not asked or _choose_topologies(asked, own, ())
        for asked, own in ((save_on, route.save_on), (load_on, route.load_on))
    )


def _choose_topologies(
    asked: Sequence[Topology], allowed: Sequence[Topology], usual: Sequence[Topology]
) -> Sequence[Topology]:
    return [each for each in asked if each in (allowed or [each])] if asked else allowed or usual


def _for_torch(leaf: Node, save: str, load: str) -> Node:
    """Turn a NumPy leaf into a tensor where torch needs one: across frameworks, and for bfloat16, float8 or strides."""
    if leaf.kind not in ("numpy", "numpy-scalar") or (leaf.order != "C" and save == "jax"):
        return leaf
    is_tensor = save != load or leaf.order != "C" or EXTENDED_DTYPE.fullmatch(leaf.dtype)
    return revise(leaf, kind="array") if is_tensor else leaf


def _add_guard(case: Case, guard: str) -> Case:
    """Give the first leaf room to get smaller, and values that a cast to float16 must lose."""
    first, *others = case.tree.children
    size = max(first.shape[0], 2 * even_unit(first, case, 0))
    first = revise(first, dtype="float32", shape=(size, *first.shape[1:]))
    return revise(case, guard=guard, tree=revise(case.tree, children=(first, *others)))


@st.composite
def sides(draw: st.DrawFn, format_name: str, topologies: Sequence[Topology]) -> Side:
    topology = draw(st.sampled_from(topologies))
    side = Side(format=format_name)
    left, mesh = devices(topology), []
    for _ in range(draw(st.integers(0, side.runtime.mesh_axes - 1))):
        divisors = [size for size in range(2, left) if left % size == 0]
        mesh.append(draw(st.sampled_from(divisors or [1, left])))
        left //= mesh[-1]
    order = list(range(devices(topology)))
    shuffled = draw(st.permutations(order)) if side.runtime.several_devices and draw(st.integers(0, 3)) == 3 else order
    return Side(
        format=format_name,
        topology=topology,
        mesh=(*mesh, left),
        axes=draw(st.sampled_from(AXIS_NAMES)),
        order=() if shuffled == order else tuple(shuffled),
    )


@st.composite
def placements(draw: st.DrawFn, rank: int, side: Side) -> Placement:
    """Draw a placement in which each mesh axis splits one dimension or none."""
    style = draw(st.sampled_from(("sharded", "any", "sharded", "any", "replicated", "one-device")))
    if style == "one-device":
        return None
    choices: list[int | None] = [] if style == "replicated" else list(range(rank))
    if style != "sharded" or rank == 0:
        choices.append(None)
    axes = draw(st.permutations(range(len(side.mesh))))
    split = {axis: draw(st.sampled_from(choices)) for axis in axes}
    return tuple(tuple(axis for axis in axes if split[axis] == dimension) for dimension in range(rank))


@st.composite
def trees(draw: st.DrawFn, hazards: Set[str]) -> Node:
    """Draw a dict whose first child is an ordinary array. The leaves have no placement yet.

    A hazard that is switched on is sure to appear, and no other does.
    """
    names = iter(draw(st.permutations(NAMES)))
    nodes = [draw(_arrays(hazards)), *draw(st.lists(_plain_arrays(), max_size=2))]
    for hazard in sorted(hazards & {"standard-dtypes", "64-bit"}):
        nodes += [draw(_plain_arrays((dtype,))) for dtype in draw(st.permutations(DTYPES[hazard]))[:3]]
    nodes += [draw(_special_leaves(hazard, hazards)) for hazard in sorted(hazards) if hazard in SPECIAL_LEAVES]
    wrappers = [hazard for hazard in sorted(hazards) if hazard in CONTAINER_HAZARDS or hazard in KEYS]
    for wrapper in draw(st.permutations([*wrappers, *["dict"] * draw(st.integers(0, 2))])):
        cut = draw(st.integers(0, len(nodes) - 1))
        keys = draw(st.permutations(KEYS.get(wrapper, NAMES)))
        inside = nodes[cut:][: len(keys)]
        children = tuple(revise(node, key=key) for node, key in zip(inside, keys, strict=False))
        kind: Any = wrapper if wrapper in CONTAINER_HAZARDS else "dict"
        nodes[cut : cut + len(inside)] = [Node(kind=kind, children=children)]
    root = [revise(node, key=next(names)) for node in (draw(_plain_arrays()), *nodes)]
    # These paths are nearly the same. Their leaves are alike, so that no shape error can stop a mix-up.
    if "joined-keys" in hazards:
        twin, outer, inner = revise(draw(_plain_arrays()), text=ALIKE), next(names), next(names)
        root.append(Node(kind="dict", key=outer, children=(revise(twin, key=inner),)))
        root += [revise(twin, key=f"{outer}{joiner}{inner}") for joiner in JOINERS]
    if "respelt-keys" in hazards:
        twin = revise(draw(_plain_arrays()), text=ALIKE)
        root += [revise(twin, key=key) for key in ("Réseau", "réseau", unicodedata.normalize("NFD", "Réseau"))]
    if "tied" in hazards:
        tied = revise(draw(_plain_arrays()), tied=True)
        root += [revise(tied, key=key) for key in ("wte", "lm_head")]
    if "large" in hazards:
        root += [revise(LARGE, key=key) for key in ("table", "projection")]
    if "many-leaves" in hazards:
        experts = tuple(
            Node(key=f"e{n}", dtype="int32", shape=(2,), fill="bits", text=MANY) for n in range(MANY_LEAVES)
        )
        root.append(Node(kind="dict", key="experts", children=experts))
    return Node(kind="dict", children=tuple(root))


@functools.cache
def _shapes(least_rank: int = 1) -> st.SearchStrategy[tuple[int, ...]]:
    return st.lists(st.sampled_from((2, 3, 4, 5, 7, 1)), min_size=least_rank, max_size=3).map(tuple)


@functools.cache  # building a strategy takes longer than drawing from it
def _plain_arrays(dtypes: tuple[str, ...] = ("float32", "int32")) -> st.SearchStrategy[Node]:
    return st.builds(
        lambda dtype, shape: Node(dtype=dtype, shape=shape, fill="bits"), st.sampled_from(dtypes), _shapes()
    )


def _arrays(hazards: Set[str]) -> st.SearchStrategy[Node]:
    chosen = tuple(dtype for hazard in sorted(hazards) for dtype in DTYPES.get(hazard, ()))
    return _plain_arrays(chosen) if chosen else _plain_arrays()


@st.composite
def _special_leaves(draw: st.DrawFn, hazard: str, hazards: Set[str]) -> Node:
    array = draw(_arrays(hazards))
    if hazard in ("numpy", "numpy-scalar") and hazards.isdisjoint(DTYPES):
        array = draw(_plain_arrays(("float32", *DTYPES["standard-dtypes"], *DTYPES["64-bit"])))
    match hazard:
        case "0-d":
            return revise(array, shape=(), kind=draw(st.sampled_from(("array", "numpy"))))
        case "zero-size":
            shape = draw(st.permutations((0, *array.shape[1:])))
            return revise(array, shape=tuple(shape), kind=draw(st.sampled_from(("array", "numpy"))))
        case "numpy":
            return revise(array, kind="numpy")
        case "non-contiguous":
            return revise(array, kind="numpy", shape=draw(_shapes(2)), order=draw(st.sampled_from(("F", "strided"))))
        case "numpy-scalar":
            return revise(array, kind="numpy-scalar", shape=())
        case "scalar":
            dtype = draw(st.sampled_from(tuple(SCALARS)))
            return Node(kind="scalar", dtype=dtype, text=draw(st.sampled_from(SCALARS[dtype])))
        case "huge-int":  # the state of NumPy's default generator holds two
            return Node(kind="scalar", dtype="int", text=str(2**70))
        case "string":
            return Node(kind="scalar", dtype="str", text=draw(st.sampled_from(STRINGS)))
        case "empty":
            kind: Any = draw(st.sampled_from(("dict", "list", "tuple", *sorted(hazards & {"namedtuple"}))))
            return Node(kind=kind)
        case "raw-key":
            return Node(kind="raw-key", dtype="uint32", shape=(2,), fill="bits")
        case "typed-key":
            keys = (4,) * draw(st.integers(0, 1))
            return Node(kind="typed-key", dtype=draw(st.sampled_from(tuple(KEY_WORDS))), shape=keys, fill="bits")
    return Node(kind="none")


def size_hazards_of(frameworks: tuple[str, str]) -> set[str]:
    return {*SIZE_ROUTES[frameworks], HUGE}


def sized_cases(
    frameworks: tuple[str, str],
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
    only: Collection[str] = (),
) -> list[Case]:
    """Return one case for each hazard of size whose route fits the topologies. `huge` runs only if it is named."""
    found = list(_huge_cases(frameworks)) if HUGE in only else []
    usual = [SMALL_JAX if RUNTIMES[name].several_devices else SMALL_TORCH for name in frameworks]
    for hazard, routes in SIZE_ROUTES[frameworks].items():
        if fits(routes[0], save_on, load_on) and hazard in (only or [hazard]):
            family = CaseFamily((), (hazard,), routes, usual[0], usual[1], FAMILIES[frameworks].modes)
            found.append(next(draws(cases(family, hazard, save_on, load_on), f"{seed} {frameworks} {hazard}", 1)))
    return found


def _huge_cases(frameworks: tuple[str, str]) -> Iterator[Case]:
    """Yield a case for each format. It is saved as a single shard, and loaded as two where the format can."""
    family, seen = FAMILIES[frameworks], set[str]()
    every = [route for routes in (family.usual, *family.routes.values()) for route in routes]
    for route in sorted(every, key=lambda route: route.save != route.load):
        if {route.save, route.load} <= seen:
            continue
        seen |= {route.save, route.load}
        reader = format_named(route.load)
        two = "1x2" if RUNTIMES[reader.framework].several_devices else "2x1"
        on = "1x1" if route.load_on or reader.replicated else two
        leaf = Node(key="embedding", dtype="int32", shape=HUGE_SHAPE, fill="bits", load=((0,), ()))
        case = Case(
            tree=Node(kind="dict", children=(leaf,)),
            save=Side(format=route.save, options=route.save_options),
            load=Side(format=route.load, options=route.load_options, topology=on, mesh=(devices(on),)),
            mode=(*reader.modes, *family.modes)[0],
        )
        yield fit(case)
