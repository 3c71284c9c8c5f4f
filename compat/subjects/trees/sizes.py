"""Cases that cross the libraries' thresholds of size, and msgpack's guard rails. They come on top of the others."""

from collections.abc import Collection, Iterator, Sequence

from compat.model.case import Case, Node, Side
from compat.model.integrations import integration_of
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology, devices
from compat.subjects.drawing import draws
from compat.subjects.trees.families import FAMILIES, GUARDS, INDEX, ONE_PROCESS, Family, Route
from compat.subjects.trees.generate import cases, fits
from compat.subjects.trees.layout import fit

HUGE = "huge"
HUGE_SHAPE = (16_400, 32_768)  # of four bytes each, which is just over 2 GiB
SMALL_JAX, SMALL_TORCH = ("1x4", "1x2", "1x8", "2x2"), ("2x1", "3x1", "4x1")
ZARR3 = ("use_zarr3", True)
ROUTES: dict[tuple[str, str], dict[str, Sequence[Route]]] = {
    ("jax", "jax"): {
        "large": [Route("standard", "standard")],
        "chunks": [Route("pytree", "pytree", (ZARR3, ("small_chunks", True)), (ZARR3,))],
        "data-files": [Route("pytree", "pytree", (ZARR3, ("small_files", True)), (ZARR3,))],
        "many-leaves": [Route("pytree", "pytree", save_on=("1x1",), load_on=("1x1",))],
        **{f"msgpack-{g}": [Route("msgpack", "msgpack", save_on=ONE_PROCESS, load_on=("1x1",))] for g in GUARDS},
    },
    ("torch", "torch"): {
        "large": [Route("torch_file", "torch_file")],
        "data-files": [Route("dcp", "dcp", (("small_files", True),))],
        "many-leaves": [Route("dcp", "dcp", save_on=("2x1",), load_on=("1x1",))],
    },
    ("jax", "torch"): {
        "large": [Route("jax_safetensors", "dcp_safetensors", INDEX)],
        "data-files": [Route("jax_safetensors", "torch_safetensors", INDEX)],
    },
    ("torch", "jax"): {
        "large": [Route("dcp_safetensors", "jax_safetensors")],
        "data-files": [Route("torch_safetensors", "jax_safetensors", INDEX)],
    },
}


def hazards_of(frameworks: tuple[str, str]) -> set[str]:
    return {*ROUTES[frameworks], HUGE}


def sized_cases(
    frameworks: tuple[str, str],
    seed: int,
    save_on: Sequence[Topology] = (),
    load_on: Sequence[Topology] = (),
    only: Collection[str] = (),
) -> list[Case]:
    """One for each hazard whose route fits the topologies that were asked for. `huge` runs only if it is named."""
    found = list(_huge_cases(frameworks)) if HUGE in only else []
    usual = [SMALL_JAX if RUNTIMES[name].several_devices else SMALL_TORCH for name in frameworks]
    for hazard, routes in ROUTES[frameworks].items():
        if fits(routes[0], save_on, load_on) and hazard in (only or [hazard]):
            family = Family((), (hazard,), routes, usual[0], usual[1], FAMILIES[frameworks].modes)
            found.append(next(draws(cases(family, hazard, save_on, load_on), f"{seed} {frameworks} {hazard}", 1)))
    return found


def _huge_cases(frameworks: tuple[str, str]) -> Iterator[Case]:
    """Each format has one. It is saved as a single shard, and loaded as two where the format can."""
    family, seen = FAMILIES[frameworks], set[str]()
    every = [route for routes in (family.usual, *family.routes.values()) for route in routes]
    for route in sorted(every, key=lambda route: route.save != route.load):
        if {route.save, route.load} <= seen:
            continue
        seen |= {route.save, route.load}
        reader = integration_of(route.load)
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
