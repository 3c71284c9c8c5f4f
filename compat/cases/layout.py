"""Keep a case's placements and shapes valid for its meshes, as it is drawn, shrunk or moved."""

import math

from compat.cases.formats import is_replicated
from compat.cases.model import ON_DEVICES, STEPS, Case, Node, Placement, Side, Step, map_leaves
from compat.files import replace
from compat.topology import Topology, devices, local_devices, processes


def parts(placement: Placement, side: Side, dimension: int) -> int:
    """Into how many parts a dimension is split."""
    return math.prod(side.mesh[axis] for axis in placement[dimension]) if placement else 1


def even_unit(leaf: Node, case: Case, dimension: int) -> int:
    """What a dimension must be a multiple of. JAX demands even shards, and torch does not."""
    steps = [step for step in STEPS if case.side(step).framework == "jax"]
    return math.lcm(*(parts(getattr(leaf, step), case.side(step), dimension) for step in steps))


def fit(case: Case) -> Case:
    for step in STEPS:
        if is_replicated((side := case.side(step)).format):
            grid = (processes(side.topology), local_devices(side.topology))
            flat = {"mesh": grid, "order": (), "axes": Side.model_fields["axes"].default}
            case = replace(case, **{step: replace(side, **flat)})

    def fit_leaf(leaf: Node) -> Node:
        leaf = replace(leaf, **{step: _fit_placement(leaf, getattr(leaf, step), case.side(step)) for step in STEPS})
        units = [even_unit(leaf, case, dimension) for dimension in range(len(leaf.shape))]
        return replace(leaf, shape=tuple(-(-size // unit) * unit for size, unit in zip(leaf.shape, units, strict=True)))

    return replace(case, tree=map_leaves(case.tree, fit_leaf))


def _fit_placement(leaf: Node, placement: Placement, side: Side) -> Placement:
    if leaf.kind not in ON_DEVICES:
        return None
    if is_replicated(side.format):
        return ((),) * len(leaf.shape)
    # An array on one device of several processes is host-local, which is a path of its own.
    if placement is None and (side.framework != "jax" or processes(side.topology) == 1):
        return None
    padded = (*(placement or ()), *[()] * len(leaf.shape))[: len(leaf.shape)]
    fitted = [tuple(axis for axis in axes if axis < len(side.mesh)) for axes in padded]
    # A DTensor splits a dimension in the order of its mesh's axes.
    return tuple(tuple(sorted(axes)) if side.framework == "torch" else axes for axes in fitted)


def on_topology(case: Case, step: Step, topology: Topology) -> Case:
    """Move one side to a flat mesh. Each leaf stays split along its first split dimension."""

    def flatten(leaf: Node) -> Node:
        placement = getattr(leaf, step)
        if placement is None:
            return leaf
        first = next((dimension for dimension, axes in enumerate(placement) if axes), None)
        return replace(leaf, **{step: tuple((0,) if d == first else () for d in range(len(placement)))})

    side = replace(case.side(step), topology=topology, mesh=(devices(topology),), order=())
    return fit(replace(case, tree=map_leaves(case.tree, flatten), **{step: side}))


def held_still(case: Case, step: Step) -> Case:
    """The same case with the topology, mesh and placements of `step` on both sides."""
    kept = case.side(step)
    layout = {name: getattr(kept, name) for name in ("topology", "mesh", "axes", "order")}
    tree = map_leaves(case.tree, lambda leaf: replace(leaf, save=getattr(leaf, step), load=getattr(leaf, step)))
    return fit(replace(case, tree=tree, save=replace(case.save, **layout), load=replace(case.load, **layout)))


def mirrored(case: Case) -> Case:
    """The case as its saving framework would read it back, on the same topology."""
    tree = map_leaves(case.tree, lambda leaf: replace(leaf, load=leaf.save))
    mode = "concrete" if case.save.framework == "torch" else "abstract"
    return fit(replace(case, tree=tree, load=replace(case.save, options=()), mode=mode))
