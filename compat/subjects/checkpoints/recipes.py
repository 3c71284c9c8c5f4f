"""The ways to read someone's checkpoint, each as a history of one load."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.model.history import Checkpoint, Conduct, History, Step
from compat.model.ids import id_of
from compat.model.topology import Topology, devices
from compat.subjects.checkpoints.identified import Identified, Kind
from compat.subjects.excerpt import Excerpt
from compat.worker.messages import Keep, RecipeCall

# Above this, a recipe that reads everything at once is tried only if the others fail.
WHOLE_BYTES = 1 << 28


@dataclass(frozen=True)
class Reader:
    module: str  # in worker/readers/
    requires: str
    framework: str | None  # None if any will do
    recipes: tuple[str, ...]  # in the order in which they are tried
    trusting: str = ""  # with --trust, it takes the place of the last


@dataclass(frozen=True)
class Keeping:
    """What is to be kept of which leaves, and where."""

    keep: Keep = "hashes"
    folder: Path = Path()
    wanted: Sequence[str] | None = None


READERS: dict[Kind, Reader] = {
    "orbax": Reader("orbax_folder", "orbax.checkpoint", "jax", ("read_leaf_by_leaf", "read_with_no_target")),
    "msgpack": Reader("flax_file", "flax.serialization", "jax", ("read_msgpack",)),
    "dcp": Reader("torch_files", "torch", "torch", ("read_key_by_key",)),
    "torch-file": Reader(
        "torch_files", "torch", "torch", ("read_weights_only", "read_through_allow_list"), "read_trusted"
    ),
    "safetensors": Reader("safetensors_files", "safetensors", None, ("read_tensor_by_tensor",)),
    "pickle": Reader("plain_files", "numpy", None, ("read_pickle",), "read_pickle_trusted"),
    "numpy": Reader("plain_files", "numpy", None, ("read_numpy",), "read_numpy_trusted"),
    "hdf5": Reader("plain_files", "h5py", None, ("read_hdf5",)),
    "json": Reader("plain_files", "numpy", None, ("read_json",)),
}


def framework_of(found: Identified) -> str | None:
    return found.framework or READERS[found.kind].framework


def exact_recipes(found: Identified, trust: bool) -> list[str]:
    """The first gives each leaf as it is stored, in the least memory."""
    reader = READERS[found.kind]
    return [*reader.recipes[:-1], reader.trusting] if trust and reader.trusting else list(reader.recipes)


def usual_recipes(found: Identified, topology: Topology, trust: bool) -> list[str]:
    """The first is the one that people would try."""
    is_small_orbax = found.kind == "orbax" and found.size < WHOLE_BYTES and devices(topology) == 1
    return exact_recipes(found, trust)[:: -1 if is_small_orbax else 1]


def reading(found: Identified, recipe: str, stack: str, topology: Topology, keeping: Keeping) -> History:
    reader, framework = READERS[found.kind], framework_of(found)
    # A file may be a link into a store of blobs, and what it points at lies beside the link.
    path = found.path.resolve() if found.path.is_dir() else found.path.parent.resolve() / found.path.name
    call = RecipeCall(
        kind="recipe",
        action="load",
        module=reader.module,
        requires=[reader.requires],
        recipe=recipe,
        keep=keeping.keep,
        folder=str(keeping.folder),
        wanted=keeping.wanted,
    )
    preload = ("numpy", "torch") if found.kind == "safetensors" else ("numpy",)  # it reads with torch if that is there
    step = Step(stack, topology, (framework,) if framework else (), load=call, preload=preload)
    conduct = Conduct(recipe, ours=True, read_only=True, folders=(path.parent,))
    return History(id_of(repr((path, recipe, topology))), (step,), conduct, start=Checkpoint(path))


def snippet(found: Identified, recipe: str, path: Path) -> str:
    excerpt = Excerpt()
    excerpt.add(f"readers/{READERS[found.kind].module}", recipe)
    imports = "\n".join(["from __future__ import annotations", *sorted(excerpt.imports)])
    call = f"for keys, leaf in {recipe}(Path({str(path)!r}).absolute()):\n"
    call += "    print(keys, getattr(leaf, 'shape', leaf))"
    return "\n\n".join([imports, *excerpt.definitions.values(), call]) + "\n"
