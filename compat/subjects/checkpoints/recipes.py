"""The ways to read someone's checkpoint, each as a history of one load."""

from dataclasses import dataclass

from compat.model.history import Checkpoint, Conduct, History, Step
from compat.model.ids import id_of
from compat.model.topology import Topology, devices
from compat.subjects.checkpoints.identified import Identified
from compat.subjects.excerpt import Excerpt
from compat.worker.messages import RecipeCall

# Above this, a recipe that reads everything at once is tried only if the others fail.
WHOLE_BYTES = 1 << 28


@dataclass(frozen=True)
class Reader:
    module: str  # in worker/readers/
    requires: str
    framework: str | None  # None for whichever the stack holds
    recipes: tuple[str, ...]  # in the order in which they are tried


READERS = {
    "orbax": Reader("orbax_folder", "orbax.checkpoint", "jax", ("read_with_no_target", "read_leaf_by_leaf")),
    "msgpack": Reader("flax_file", "flax.serialization", "jax", ("read_msgpack",)),
    "dcp": Reader("torch_files", "torch", "torch", ("read_key_by_key",)),
    "torch-file": Reader("torch_files", "torch", "torch", ("read_weights_only", "read_through_allow_list")),
    "safetensors": Reader("safetensors_files", "safetensors", None, ("read_tensor_by_tensor",)),
}


def recipes_for(found: Identified, topology: Topology, trust: bool) -> list[str]:
    recipes = list(READERS[found.kind].recipes)
    if found.kind == "orbax":
        size = sum(file.stat().st_size for file in found.path.rglob("*") if file.is_file())
        return recipes if size < WHOLE_BYTES and devices(topology) == 1 else recipes[::-1]
    return ["read_trusted" if trust and recipe == "read_through_allow_list" else recipe for recipe in recipes]


def reading(found: Identified, recipe: str, stack: str, topology: Topology) -> History:
    reader, path = READERS[found.kind], found.path.resolve()
    call = RecipeCall(kind="recipe", action="load", module=reader.module, requires=[reader.requires], recipe=recipe)
    step = Step(stack, topology, (reader.framework,) if reader.framework else None, load=call)
    conduct = Conduct(recipe, ours=True, read_only=True, folders=(path.parent,))
    return History(id_of(repr((path, recipe, topology))), (step,), conduct, start=Checkpoint(path))


def snippet(found: Identified, recipe: str) -> str:
    excerpt = Excerpt()
    excerpt.add(f"readers/{READERS[found.kind].module}", recipe)
    imports = "\n".join(["from __future__ import annotations", *sorted(excerpt.imports)])
    call = f"for keys, leaf in {recipe}(Path({str(found.path)!r}).resolve()):\n"
    call += "    print(keys, getattr(leaf, 'shape', leaf))"
    return "\n\n".join([imports, *excerpt.definitions.values(), call]) + "\n"
