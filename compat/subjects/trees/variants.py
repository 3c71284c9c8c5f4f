"""Make valid variants of a case: fitted to its meshes, moved for a control, or shrunk."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from compat.model.case import CONTAINERS, ON_DEVICES, Case, Node, Placement, Side, leaves, map_leaves
from compat.model.files import revise
from compat.model.history import ACTIONS
from compat.model.runtimes import usual_formats
from compat.model.topology import Topology, devices, local_devices, processes
from compat.worker.messages import Action

SMALL_TOPOLOGIES = ("1x1", "1x2", "1x4", "2x1", "3x1", "4x1")


def parts(placement: Placement, side: Side, dimension: int) -> int:
    """Return into how many parts a dimension is split."""
    return math.prod(side.mesh[axis] for axis in placement[dimension]) if placement else 1


def even_unit(leaf: Node, case: Case, dimension: int) -> int:
    """Return what a dimension must be a multiple of. Not every runtime demands even shards."""
    even = [action for action in ACTIONS if case.side(action).runtime.even_shards]
    return math.lcm(*(parts(getattr(leaf, action), case.side(action), dimension) for action in even))


def fit(case: Case) -> Case:
    """Make the placements and shapes valid for the case's meshes."""
    for action in ACTIONS:
        if (side := case.side(action)).tree_format.replicated:
            grid = (processes(side.topology), local_devices(side.topology))
            flat = {"mesh": grid, "order": (), "axes": Side.model_fields["axes"].default}
            case = revise(case, **{action: revise(side, **flat)})

    def fit_leaf(leaf: Node) -> Node:
        leaf = revise(
            leaf, **{action: _fit_placement(leaf, getattr(leaf, action), case.side(action)) for action in ACTIONS}
        )
        units = [even_unit(leaf, case, dimension) for dimension in range(len(leaf.shape))]
        return revise(leaf, shape=tuple(-(-size // unit) * unit for size, unit in zip(leaf.shape, units, strict=True)))

    return revise(case, tree=map_leaves(case.tree, fit_leaf))


def _fit_placement(leaf: Node, placement: Placement, side: Side) -> Placement:
    if leaf.kind not in ON_DEVICES:
        return None
    if side.tree_format.replicated:
        return ((),) * len(leaf.shape)
    # An array on one device of several processes is host-local, which is a path of its own.
    if placement is None and (not side.runtime.several_devices or processes(side.topology) == 1):
        return None
    padded = (*(placement or ()), *[()] * len(leaf.shape))[: len(leaf.shape)]
    fitted = [tuple(axis for axis in axes if axis < len(side.mesh)) for axes in padded]
    return tuple(tuple(sorted(axes)) if side.runtime.splits_in_mesh_order else axes for axes in fitted)


def on_topology(case: Case, action: Action, topology: Topology) -> Case:
    """Move one side to a flat mesh. Each leaf stays split along its first split dimension."""

    def flatten(leaf: Node) -> Node:
        placement = getattr(leaf, action)
        if placement is None:
            return leaf
        first = next((dimension for dimension, axes in enumerate(placement) if axes), None)
        return revise(leaf, **{action: tuple((0,) if d == first else () for d in range(len(placement)))})

    side = revise(case.side(action), topology=topology, mesh=(devices(topology),), order=())
    return fit(revise(case, tree=map_leaves(case.tree, flatten), **{action: side}))


def with_one_layout(case: Case, action: Action) -> Case:
    """Return the case with the topology, mesh and placements of `action` on both sides."""
    kept = case.side(action)
    layout = {name: getattr(kept, name) for name in ("topology", "mesh", "axes", "order")}
    tree = map_leaves(case.tree, lambda leaf: revise(leaf, save=getattr(leaf, action), load=getattr(leaf, action)))
    return fit(revise(case, tree=tree, save=revise(case.save, **layout), load=revise(case.load, **layout)))


def with_own_reader(case: Case) -> Case:
    """Return the case as its saving framework would read it back, on the same topology."""
    tree = map_leaves(case.tree, lambda leaf: revise(leaf, load=leaf.save))
    return fit(revise(case, tree=tree, load=revise(case.save, options=()), mode=case.save.runtime.usual_mode))


def shrink(case: Case, still_fails: Callable[[Case], bool], budget: int) -> Case:
    """Return the simplest variant that still fails. This takes tens of saves, where Hypothesis takes hundreds."""
    tried = {case}
    while True:
        before = case
        for simplify in (_fewer_devices, _fewer_branches, _plainer_settings, _plainer_leaves, _plainer_keys):
            position = 0
            while candidate := next(itertools.islice(simplify(case), position, None), None):
                if (candidate := fit(candidate)) not in tried:
                    if len(tried) > budget:
                        return case
                    tried.add(candidate)
                    if still_fails(candidate):
                        case = candidate
                        continue  # the next candidate has moved up to this position
                position += 1
        if case == before:
            return case


def _fewer_devices(case: Case) -> Iterator[Case]:
    yield on_topology(on_topology(case, "save", "1x1"), "load", "1x1")
    for action in ACTIONS:
        side = case.side(action)
        now = (processes(side.topology), devices(side.topology))
        for topology in SMALL_TOPOLOGIES:
            possible = side.runtime.several_devices or local_devices(topology) == 1
            if possible and (processes(topology), devices(topology)) < now:
                yield on_topology(case, action, topology)
        yield on_topology(case, action, side.topology)


def _fewer_branches(case: Case) -> Iterator[Case]:
    def smaller(node: Node) -> Iterator[Node]:
        children = node.children
        if len(children) > 2:
            yield from (revise(node, children=(child,)) for child in children)
        for position, child in enumerate(children):
            before, after = children[:position], children[position + 1 :]
            if len(children) > 1:
                yield revise(node, children=(*before, *after))
            lifted = (revise(inner, key=child.key) for inner in child.children)
            for other in itertools.chain(lifted, smaller(child)):
                yield revise(node, children=(*before, other, *after))

    for tree in smaller(case.tree):
        # A guard spoils the first leaf, and a target that lacks it must still hold something.
        kept = tree.children[0] == case.tree.children[0] and (case.guard != "missing-key" or len(tree.children) > 1)
        if not case.guard or kept:
            yield revise(case, tree=tree)


def _plainer_settings(case: Case) -> Iterator[Case]:
    def sides(save: dict[str, Any], load: dict[str, Any]) -> Case:
        return revise(case, save=revise(case.save, **save), load=revise(case.load, **load))

    yield revise(case, guard=None)
    yield revise(case, mode=(*case.load.tree_format.modes, case.load.runtime.usual_mode)[0])
    yield sides({}, {"x64": True})
    plain = {"axes": Side.model_fields["axes"].default}
    yield sides(plain, plain)
    save, load = ({"format": name, "options": ()} for name in usual_formats(case.save.framework, case.load.framework))
    # If the format forced the mode, the mode is reset with it. Otherwise the case could slip to another library's bug.
    mode = case.load.runtime.usual_mode if len(case.load.tree_format.modes) == 1 else case.mode
    yield from (revise(sides(save, load), mode=mode), sides(save, {}), revise(sides({}, load), mode=mode))
    for name, _ in (*case.save.options, *case.load.options):
        yield sides(*({"options": tuple(o for o in side.options if o[0] != name)} for side in (case.save, case.load)))


def _plainer_leaves(case: Case) -> Iterator[Case]:
    """Change all leaves at once first, since those that get mixed up must stay alike, and then each alone."""
    for target in (None, *range(len(leaves(case.tree)))):
        for change in LEAF_CHANGES:
            numbers = itertools.count()

            def apply(leaf: Node, change: Any = change, target: Any = target, numbers: Any = numbers) -> Node:
                number = next(numbers)
                return revise(leaf, **change(leaf, number)) if target in (None, number) else leaf

            candidate = revise(case, tree=map_leaves(case.tree, apply))
            if not case.guard or _can_be_spoiled(fit(candidate)):
                yield candidate


def _can_be_spoiled(case: Case) -> bool:
    first = case.tree.children[0]
    return bool(first.shape) and (case.guard != "smaller" or first.shape[0] > even_unit(first, case, 0))


def _has_values(leaf: Node) -> bool:
    return leaf.kind not in ("scalar", "none")


LEAF_CHANGES: tuple[Callable[[Node, int], dict[str, Any]], ...] = (
    lambda leaf, n: dict(Node(key=leaf.key, shape=(2,), seed=n)),
    lambda leaf, n: {"save": None, "load": None},
    lambda leaf, n: {"save": None},
    lambda leaf, n: {"load": None},
    lambda leaf, n: {"fill": "count", "seed": n} if _has_values(leaf) else {},
    lambda leaf, n: {"shape": (2,)} if _has_values(leaf) and leaf.kind != "numpy-scalar" else {},
    lambda leaf, n: {"shape": tuple(min(size, 3) for size in leaf.shape)},
    lambda leaf, n: {"shape": (0,)} if 0 in leaf.shape else {},
    lambda leaf, n: {"kind": "array"} if leaf.kind in ("numpy", "numpy-scalar", "raw-key") else {},
    lambda leaf, n: {"dtype": "float32"} if leaf.kind in ("array", "numpy", "numpy-scalar") else {},
    lambda leaf, n: {"order": "C", "tied": False},
    lambda leaf, n: {"dtype": "int", "text": "1"} if leaf.kind == "scalar" else {},
)


def _plainer_keys(case: Case) -> Iterator[Case]:
    def plainer(node: Node) -> Iterator[Node]:
        if node.kind in CONTAINERS:
            named = tuple(revise(child, key=f"k{n}") for n, child in enumerate(node.children))
            yield revise(node, kind="dict", children=named)
        for position, child in enumerate(node.children):
            before, after = node.children[:position], node.children[position + 1 :]
            yield from (revise(node, children=(*before, other, *after)) for other in plainer(child))

    yield from (revise(case, tree=tree) for tree in plainer(case.tree))
