"""What is generated for each pair of frameworks: hazards, formats, load modes and topologies."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from compat.cases.trees import TREE_HAZARDS
from compat.topology import Topology

Options = tuple[tuple[str, bool | str], ...]

# Single-process topologies come up more often, because their cases cost a fraction of the others.
JAX_TOPOLOGIES = (*("1x8", "1x4", "1x2", "1x1") * 2, "1x3", "1x6", "1x16", "2x1", "2x2", "2x4", "4x2")


@dataclass(frozen=True)
class Formats:
    """How a case is written and read, and the topologies that this is limited to, if any."""

    save: str
    load: str
    save_options: Options = ()
    load_options: Options = ()
    save_on: tuple[Topology, ...] = ()
    load_on: tuple[Topology, ...] = ()


@dataclass(frozen=True)
class Family:
    mixable: tuple[str, ...]  # hazards that may meet one another in a case; a repeated one gets more turns
    alone: tuple[str, ...]
    formats: Callable[[Set[str]], st.SearchStrategy[Formats]]
    modes: Callable[[Set[str]], st.SearchStrategy[Any]]
    save_on: tuple[Topology, ...]
    load_on: tuple[Topology, ...]

    @property
    def hazards(self) -> tuple[str, ...]:
        return (*self.mixable, *self.alone)


def _jax_formats(hazards: Set[str]) -> st.SearchStrategy[Formats]:
    if "storage" in hazards:
        choices = [(("use_ocdbt", False),), (("use_zarr3", True),), (("use_ocdbt", False), ("use_zarr3", True))]
        return st.sampled_from([Formats("pytree", "pytree", options, options) for options in choices])
    # StandardCheckpointer documents that it takes no strings.
    names = ("pytree",) if "string" in hazards else ("pytree", "standard")
    return st.sampled_from([Formats(name, name) for name in names])


def _jax_modes(hazards: Set[str]) -> st.SearchStrategy[str]:
    special = [mode for hazard, mode in (("no-target", "none"), ("as-numpy", "numpy")) if hazard in hazards]
    return st.sampled_from(special or ["abstract", "concrete"])


FAMILIES = {
    ("jax", "jax"): Family(
        mixable=(*TREE_HAZARDS, "raw-key", "typed-key", *("no-target", "as-numpy", "storage") * 2, "no-target"),
        alone=("huge-int",),
        formats=_jax_formats,
        modes=_jax_modes,
        save_on=JAX_TOPOLOGIES,
        load_on=JAX_TOPOLOGIES,
    ),
}
