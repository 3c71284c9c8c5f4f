"""The flow of `check --resize`, which loads no arrays."""

from collections.abc import Sequence
from dataclasses import replace

from compat.engine.evaluate import Evaluator
from compat.judge.describing import nodes
from compat.judge.pieces import values_of
from compat.model.errors import UsageError
from compat.planning.config import Config
from compat.planning.preparation import Say, built
from compat.planning.request import chosen_stacks
from compat.processes.pool import Pool
from compat.stacks.environments import Environment
from compat.subjects.checkpoints.identified import Identified, StoredArray
from compat.subjects.checkpoints.recipes import reading
from compat.subjects.checkpoints.resize import key_problems, shape_problems

# For the shapes of an Orbax checkpoint, unless the user names a stack.
METADATA_STACK = "0.11"


def check_resize(found: Sequence[Identified], world: int, config: Config, timeout: float, show: Say, say: Say) -> bool:
    """Whether nothing stops or spoils a load at that world size. torch copes with uneven shards."""
    if not found or found[0].kind not in ("dcp", "orbax"):
        raise UsageError("--resize needs a DCP or Orbax checkpoint; the other formats do not depend on the world size")
    is_fine = True
    for checkpoint in found:
        if checkpoint.kind == "orbax":
            [environment] = built(chosen_stacks(config, config.load or [METADATA_STACK])[0][-1:], say)
            checkpoint = _with_shapes(checkpoint, environment, timeout)
        keys, shapes = list(key_problems(checkpoint, world)), list(shape_problems(checkpoint, world))
        show(f"At world size {world}:")
        for line in keys + shapes or ["no per-rank key is missing or left unread, and every split array divides"]:
            show(f"  {line}")
        is_fine = is_fine and not keys and not (shapes and checkpoint.kind == "orbax")
    return is_fine


def _with_shapes(checkpoint: Identified, environment: Environment, timeout: float) -> Identified:
    """Orbax keeps its shapes inside its storage, where only its own library can read them."""
    label = environment.label
    with Pool(timeout, 1) as pool:
        ending = Evaluator(pool, {label: environment}).ending(reading(checkpoint, "read_shapes", label, "1x1"))
    if ending.outcome.verdict != "pass":
        raise UsageError(f"stack {label} cannot read the metadata: {ending.outcome.detail}")
    shapes = {
        ".".join(path).replace("/", "."): tuple(values_of(node["shards"][0], node["dtype"]).tolist())
        for path, node in nodes(ending.loaded[0]["state"])
        if node["kind"] == "array"
    }
    arrays = {
        name: StoredArray(shapes.get(name.replace("/", "."), ()), array.parts)
        for name, array in checkpoint.arrays.items()
    }
    return replace(checkpoint, keys=tuple(shapes), arrays=arrays)
