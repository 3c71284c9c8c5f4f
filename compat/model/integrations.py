"""What the host knows of each format: one library's way to save and load a tree, in worker/integrations/NAME.py."""

from dataclasses import KW_ONLY, dataclass

from compat.model.runtimes import Mode


@dataclass(frozen=True)
class Integration:
    framework: str
    libraries: tuple[str, ...] = ()  # the modules that it imports; a stack that lacks one is `unsupported`
    _: KW_ONLY
    modes: tuple[Mode, ...] = ()  # the targets that it takes, if not all of its framework's
    one_process: bool = False  # whether it cannot save or load from several processes
    replicated: bool = False  # whether it holds every array whole on every device


INTEGRATIONS = {
    "pytree": Integration("jax", ("orbax",)),
    "standard": Integration("jax", ("orbax",)),
    "asynchronous": Integration("jax", ("orbax",)),
    "manager": Integration("jax", ("orbax",)),
    "v1": Integration("jax", ("orbax",)),
    "pmap": Integration("jax", ("orbax", "flax"), replicated=True),
    "replicas": Integration("jax", ("orbax",), replicated=True),
    "msgpack": Integration("jax", ("flax",), modes=("numpy",), one_process=True),
    "flax_checkpoints": Integration("jax", ("flax", "orbax"), modes=("numpy",), one_process=True),
    "jax_safetensors": Integration("jax", ("safetensors", "orbax")),
    "orbax_safetensors": Integration("jax", ("orbax",)),
    "jax_npz": Integration("jax", ("orbax",)),
    "dcp": Integration("torch"),
    "consolidated": Integration("torch"),
    "torch_file": Integration("torch"),
    "torch_safetensors": Integration("torch", ("safetensors",)),
    "dcp_safetensors": Integration("torch"),
    "torch_npz": Integration("torch"),
}


def integration_of(name: str) -> Integration:
    if name not in INTEGRATIONS:
        raise ValueError(f"unknown format {name!r}; there are {', '.join(INTEGRATIONS)}")
    return INTEGRATIONS[name]
