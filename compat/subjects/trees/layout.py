"""Keep a case's placements and shapes valid for its meshes, as it is drawn, shrunk or moved."""

import math

from compat.model.case import ON_DEVICES, Case, Node, Placement, Side, map_leaves
from compat.model.files import revise
from compat.model.history import ACTIONS
from compat.model.topology import Topology, devices, local_devices, processes
from compat.worker.messages import Action


def parts(placement: Placement, side: Side, dimension: int) -> int:
    """Into how many parts a dimension is split."""
    return math.prod(side.mesh[axis] for axis in placement[dimension]) if placement else 1


def even_unit(leaf: Node, case: Case, dimension: int) -> int:
    """What a dimension must be a multiple of. Not every runtime demands even shards."""
    even = [action for action in ACTIONS if case.side(action).runtime.even_shards]
    return math.lcm(*(parts(getattr(leaf, action), case.side(action), dimension) for action in even))


def fit(case: Case) -> Case:
    for action in ACTIONS:
        if (side := case.side(action)).integration.replicated:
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
    if side.integration.replicated:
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


def held_still(case: Case, action: Action) -> Case:
    """The same case with the topology, mesh and placements of `step` on both sides."""
    kept = case.side(action)
    layout = {name: getattr(kept, name) for name in ("topology", "mesh", "axes", "order")}
    tree = map_leaves(case.tree, lambda leaf: revise(leaf, save=getattr(leaf, action), load=getattr(leaf, action)))
    return fit(revise(case, tree=tree, save=revise(case.save, **layout), load=revise(case.load, **layout)))


def mirrored(case: Case) -> Case:
    """The case as its saving framework would read it back, on the same topology."""
    tree = map_leaves(case.tree, lambda leaf: revise(leaf, load=leaf.save))
    return fit(revise(case, tree=tree, load=revise(case.save, options=()), mode=case.save.runtime.usual_mode))
