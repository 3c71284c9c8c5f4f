"""What the host knows of each framework. A runtime starts ranks and holds arrays; its code is in worker/runtimes/."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from compat.model.libraries import libraries

# What a tree is loaded into: descriptions of its arrays, real ones, nothing, or NumPy arrays.
Mode = Literal["abstract", "concrete", "none", "numpy"]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    lead_package: str  # its version stands for a stack
    swept_workloads: tuple[str, ...]
    main_packages: tuple[str, ...]  # those that a stack's summary gives
    family: tuple[str, ...]
    suspects: tuple[str, ...]  # that can change what a checkpoint does, the likeliest first
    required_imports: Mapping[str, str]  # by package; a stack that holds it and cannot import it is broken
    other_imports: tuple[str, ...]  # that `doctor` tries too
    early_imports: tuple[str, ...]  # made once in the parent, only to save time in its ranks

    usual_format: str
    export_format: str  # to and from another framework
    usual_mode: Mode
    several_devices: bool  # in one process. Its arrays then span all processes, and its meshes can be permuted
    mesh_axes: int  # at most
    even_shards: bool  # whether a split dimension must divide
    splits_in_mesh_order: bool  # when several axes split one dimension

    @property
    def lead_title(self) -> str:
        return libraries()[self.lead_package].title

    @property
    def first_release(self) -> str:
        return libraries()[self.lead_package].first_release


RUNTIMES = {
    "jax": Runtime(
        lead_package="orbax-checkpoint",
        swept_workloads=("linen", "nnx"),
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
        swept_workloads=("dcp", "torch-save"),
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
    return next((runtime for runtime in RUNTIMES.values() if package in runtime.family), None)


def usual_formats(save: str, load: str) -> tuple[str, str]:
    """What a case of these two frameworks uses, unless the format is the point of it."""
    if save == load:
        return RUNTIMES[save].usual_format, RUNTIMES[load].usual_format
    return RUNTIMES[save].export_format, RUNTIMES[load].export_format
