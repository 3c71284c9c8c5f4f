"""What the host knows of each framework. A runtime starts ranks and holds arrays; its code is in worker/runtimes/."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

# What a tree is loaded into: descriptions of its arrays, real ones, nothing, or NumPy arrays.
Mode = Literal["abstract", "concrete", "none", "numpy"]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    lead_package: str  # its version stands for a stack
    lead_title: str  # and this is what people call it
    first_release: str  # of the lead package, for the sweep
    swept_workloads: tuple[str, ...]
    main_packages: tuple[str, ...]  # those that a stack's summary gives
    companions: tuple[str, ...]  # what the workloads need, which a named stack gets as of its date
    beside: tuple[str, ...]  # installed beside a single release of one of the `family`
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


RUNTIMES = {
    "jax": Runtime(
        lead_package="orbax-checkpoint",
        lead_title="Orbax",
        first_release="0.4.0",
        swept_workloads=("linen", "nnx"),
        main_packages=("orbax-checkpoint", "jax", "flax"),
        # Keras 3.0 does not declare packaging. Nor does Keras declare SciPy, which JAX 0.12.2 no longer brings.
        companions=("equinox", "keras>=3", "packaging", "scipy", "grain"),
        beside=("orbax-checkpoint", "jax[cpu]", "flax", "optax", "safetensors"),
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
        lead_title="torch",
        first_release="2.3.0",
        swept_workloads=("dcp", "torch-save"),
        main_packages=("torch",),
        companions=("transformers", "accelerate", "lightning", "keras>=3"),
        beside=("torch", "numpy", "safetensors", "torchdata"),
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


def runtime_of(package: str) -> Runtime | None:
    return next((runtime for runtime in RUNTIMES.values() if package in runtime.family), None)


def usual_formats(save: str, load: str) -> tuple[str, str]:
    """What a case of these two frameworks uses, unless the format is the point of it."""
    if save == load:
        return RUNTIMES[save].usual_format, RUNTIMES[load].usual_format
    return RUNTIMES[save].export_format, RUNTIMES[load].export_format
