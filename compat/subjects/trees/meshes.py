"""Hypothesis strategies for meshes and placements."""

from collections.abc import Sequence

from hypothesis import strategies as st

from compat.model.case import Placement, Side
from compat.model.topology import Topology, devices

AXIS_NAMES = (("x", "y", "z"), ("data", "model", "expert"), ("y", "x", "z"))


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
    """Each mesh axis splits one dimension or none."""
    style = draw(st.sampled_from(("sharded", "any", "sharded", "any", "replicated", "one-device")))
    if style == "one-device":
        return None
    choices: list[int | None] = [] if style == "replicated" else list(range(rank))
    if style != "sharded" or rank == 0:
        choices.append(None)
    axes = draw(st.permutations(range(len(side.mesh))))
    split = {axis: draw(st.sampled_from(choices)) for axis in axes}
    return tuple(tuple(axis for axis in axes if split[axis] == dimension) for dimension in range(rank))
