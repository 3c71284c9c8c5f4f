"""The ways to read someone's checkpoint, each as a history of one load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compat.checkpoints.identified import Identified, Kind
from compat.model.files import id_of
from compat.model.history import Checkpoint, Conduct, History, Step
from compat.model.topology import Topology, devices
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
ONE_ARRAY = Reader("orbax_array", "orbax.checkpoint", "jax", ("read_one_array",))
# These ask the library that will resume whether it takes the whole.
KERAS = Reader("keras_files", "h5py", None, ("ask_keras",), "ask_keras_trusted")
TRAINER = Reader("trainer_state", "transformers.trainer_callback", "torch", ("ask_trainer",))
MANAGER = Reader(
    "orbax_run", "orbax.checkpoint", "jax", ("open_with_manager", "read_through_manager", "read_some_through_manager")
)


def _reader(found: Identified, recipe: str) -> Reader:
    return next((reader for reader in (ONE_ARRAY, MANAGER) if recipe in reader.recipes), READERS[found.kind])


def framework_of(found: Identified) -> str | None:
    return found.framework or READERS[found.kind].framework


def exact_recipes(found: Identified, trust: bool) -> list[str]:
    """The first gives each leaf as it is stored, in the least memory."""
    reader = ONE_ARRAY if found.is_one_array else READERS[found.kind]
    return [*reader.recipes[:-1], reader.trusting] if trust and reader.trusting else list(reader.recipes)


def usual_recipes(found: Identified, topology: Topology, trust: bool) -> list[str]:
    """The first is the one that people would try."""
    is_small_orbax = found.kind == "orbax" and found.size < WHOLE_BYTES and devices(topology) == 1
    return exact_recipes(found, trust)[:: -1 if is_small_orbax else 1]


def reading(found: Identified, recipe: str, stack: str, topology: Topology, keeping: Keeping) -> History:
    # A file may be a link into a store of blobs, and what it points at lies beside the link.
    path = found.path.resolve() if found.path.is_dir() else found.path.parent.resolve() / found.path.name
    preload = ("numpy", "torch") if found.kind == "safetensors" else ("numpy",)  # it reads with torch if that is there
    reader = replace(_reader(found, recipe), framework=framework_of(found))
    return _load(reader, recipe, path, (stack, topology), keeping, preload)


def asking(reader: Reader, path: Path, stack: str, trust: bool) -> History:
    """Return the history in which a library is given a path under the name that it has."""
    recipe = reader.trusting if trust and reader.trusting else reader.recipes[0]
    return _load(reader, recipe, path.parent.resolve() / path.name, (stack, "1x1"), Keeping(), ("numpy",))


def _load(
    reader: Reader, recipe: str, path: Path, place: tuple[str, Topology], keeping: Keeping, preload: tuple[str, ...]
) -> History:
    (stack, topology), framework = place, reader.framework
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
    step = Step(stack, topology, (framework,) if framework else (), load=call, preload=preload)
    conduct = Conduct(recipe, ours=True, read_only=True, folders=(path.parent,))
    return History(id_of(repr((path, recipe, topology))), (step,), conduct, start=Checkpoint(path))


def snippet(found: Identified, recipe: str, path: Path) -> str:
    excerpt = Excerpt()
    excerpt.add(f"readers/{_reader(found, recipe).module}", recipe)
    imports = "\n".join(["from __future__ import annotations", *sorted(excerpt.imports)])
    call = f"for keys, leaf in {recipe}(Path({str(path)!r}).absolute()):\n"
    call += "    print(keys, getattr(leaf, 'shape', leaf))"
    return "\n\n".join([imports, *excerpt.definitions.values(), call]) + "\n"
