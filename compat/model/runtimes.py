"""Describe each framework to the host. The code that starts its ranks and holds its arrays is in worker/runtimes/."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from compat.model.libraries import libraries

# A tree is loaded into descriptions of its arrays, real ones, nothing, or NumPy arrays.
Mode = Literal["abstract", "concrete", "none", "numpy"]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    lead_package: str  # its version stands for a stack
    main_packages: tuple[str, ...]  # a stack's summary gives these
    family: tuple[str, ...]  # a release of one of these packages stands for a whole stack
    suspects: tuple[str, ...]  # these can change what a checkpoint does, and the likeliest come first
    required_imports: Mapping[str, str]  # a stack that holds a package and cannot import its module is broken
    other_imports: tuple[str, ...]  # `doctor` tries these too
    early_imports: tuple[str, ...]  # the parent imports these once, only to save time in its ranks

    usual_format: str
    export_format: str  # it carries a tree to and from another framework
    usual_mode: Mode
    several_devices: bool  # if a process can have several, arrays span all processes and meshes can be permuted
    mesh_axes: int  # a mesh has at most this many
    even_shards: bool  # whether a split dimension must divide
    splits_in_mesh_order: bool  # this matters when several axes split one dimension

    @property
    def lead_title(self) -> str:
        return libraries()[self.lead_package].title


RUNTIMES = {
    "jax": Runtime(
        lead_package="orbax-checkpoint",
        main_packages=("orbax-checkpoint", "jax", "flax"),
        family=("orbax-checkpoint", "jax", "jaxlib", "flax", "optax", "tensorstore"),
        suspects=(
            *("orbax-checkpoint", "jax", "jaxlib", "flax", "optax"),
            *("tensorstore", "numpy", "ml-dtypes", "safetensors"),
        ),
        required_imports={"jax": "jax", "orbax-checkpoint": "orbax.checkpoint"},
        other_imports=("flax", "optax"),
        early_imports=("jax.experimental.multihost_utils", "flax.jax_utils"),
        usual_format="pytree",
        export_format="jax_safetensors",
        usual_mode="abstract",
        several_devices=True,
        mesh_axes=3,
        even_shards=True,
        splits_in_mesh_order=False,
    ),
    "torch": Runtime(
        lead_package="torch",
        main_packages=("torch",),
        family=("torch", "torchdata"),
        suspects=("torch", "torchdata", "numpy", "safetensors"),
        required_imports={"torch": "torch"},
        other_imports=(),
        early_imports=("torch._dynamo", "torch.distributed._tensor", "torch.distributed.checkpoint.format_utils"),
        usual_format="dcp",
        export_format="torch_safetensors",
        usual_mode="concrete",
        several_devices=False,
        mesh_axes=2,
        even_shards=False,
        splits_in_mesh_order=True,
    ),
}
MAIN_PACKAGES = tuple(package for runtime in RUNTIMES.values() for package in runtime.main_packages)


def frameworks_in(packages: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in RUNTIMES if name in packages)


def framework_of_package(package: str) -> str | None:
    """Return the framework whose base holds this package as one of its own family."""
    return next((name for name, runtime in RUNTIMES.items() if package in runtime.family), None)


def runtime_of(package: str) -> Runtime | None:
    return RUNTIMES.get(framework_of_package(package) or "")


def usual_formats(save: str, load: str) -> tuple[str, str]:
    """Return the formats that a case of these two frameworks uses, unless the format is the point of the case."""
    if save == load:
        return RUNTIMES[save].usual_format, RUNTIMES[load].usual_format
    return RUNTIMES[save].export_format, RUNTIMES[load].export_format
