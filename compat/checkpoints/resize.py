"""Say what would go wrong at another world size, from a checkpoint's metadata alone."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from compat.checkpoints.inventory import Inventory
from compat.checkpoints.item import Item
from compat.checkpoints.layouts import ParallelFiles, RankFiles
from compat.model.errors import UsageError
from compat.model.wording import count_of

RANK_IN_KEY = re.compile(r"(?i)(?<![a-z])((?:[dmtpe]p|local|global)?_?rank[_.-]?)(\d+)")
MODEL_RANK = re.compile(r"(?i)(?<![a-z])[mtpe]p_?rank[_.-]?$")


def at_world_size(found: Inventory, world: int) -> tuple[bool, list[str]]:
    """Return whether nothing stops or spoils a load, and the lines that say so."""
    items = [item for item in found.items if item.format.uneven_shards]
    if not items and not found.rank_files:
        raise UsageError(
            "--resize needs a DCP or Orbax checkpoint, or files for each rank; nothing else depends on the world size"
        )
    harmful: list[str] = []
    harmless: list[str] = []
    for files in found.rank_files:
        harmful += file_problems(files, world) if isinstance(files, RankFiles) else parallel_problems(files, world)
    for item in items:
        prefix = f"{item.name}: " * bool(item.name)
        harmful += [prefix + line for line in key_problems(item, world)]
        remarks = harmful if item.format.uneven_shards == "refused" else harmless
        remarks.extend(prefix + line for line in shape_problems(item, world))
    lines = harmful + harmless or ["no per-rank key or file is missing or left unread, and every split array divides"]
    return not harmful, [f"{'FAIL' if harmful else 'PASS'}. At world size {world}:", *(f"  {line}" for line in lines)]


def file_problems(files: RankFiles, world: int) -> Iterator[str]:
    # Hugging Face's Trainer calls the file rng_state.pth if there is one rank, and skips one that is not there.
    is_trainers = files.before == "rng_state_"
    wanted = set() if is_trainers and world == 1 else set(range(world))
    effect = "those ranks draw other random numbers" if "_state" in files.before else "the load fails"
    if missing := sorted(wanted - files.ranks):
        yield f"missing, so {effect}: {_span(files.before, missing, files.after, 'files')}"
    if unread := sorted(files.ranks - wanted):
        yield f"left unread, so silently lost: {_span(files.before, unread, files.after, 'files')}"


def parallel_problems(files: ParallelFiles, world: int) -> Iterator[str]:
    """Take the model to stay split as it is, and the number of its copies to absorb the change."""
    if world % files.model_ranks:
        yield f"does not divide, so the load fails: {files.what} split the model over {files.model_ranks} ranks"
    elif files.data_ranks and (copies := world // files.model_ranks) != files.data_ranks:
        cure = f"; {files.cure}" * bool(files.cure)
        saved = count_of(files.data_ranks, "data-parallel rank")
        yield f"does not fit: {files.what} are for {saved}, and there would be {copies}{cure}"


def key_problems(item: Item, world: int) -> Iterator[str]:
    families: dict[tuple[str, str], set[int]] = defaultdict(set)
    for key in item.keys:
        if match := RANK_IN_KEY.search(key):
            families[key[: match.end(1)], key[match.end() :]].add(int(match[2]))
    for (before, after), ranks in families.items():
        # Data-parallel ranks can be a fraction of the world, and then they grow with it.
        saved = item.ranks or len(ranks)
        share = saved // len(ranks) if saved % len(ranks) == 0 else 1
        wanted = set(range(world // share if world % share == 0 else world))
        if MODEL_RANK.search(before):  # the model stays split as it is
            if world % len(ranks):
                yield f"does not divide, so the load fails: {_span(before, sorted(ranks), after)}"
            continue
        if ranks == {0} and saved > 1:
            continue
        if missing := sorted(wanted - ranks):
            yield f"missing, so the load fails: {_span(before, missing, after)}"
        if unread := sorted(ranks - wanted):
            yield f"left unread, so silently lost: {_span(before, unread, after)}"


def shape_problems(item: Item, world: int) -> Iterator[str]:
    """Take the first split dimension to absorb the change, and the other splits to stay as they are."""
    for name, array in item.arrays.items():
        split = [dimension for dimension, parts in enumerate(array.parts) if parts > 1]
        if not split or not array.shape:
            continue
        others = math.prod(array.parts[dimension] for dimension in split[1:])
        parts, size = world // others if world % others == 0 else world, array.shape[split[0]]
        if size % parts:
            effect = "JAX refuses that" if item.format.uneven_shards == "refused" else "its shards will be uneven"
            yield f"does not divide: {name} {list(array.shape)}, dimension {split[0]} into {parts} parts; {effect}"


def _span(before: str, ranks: Sequence[int], after: str, noun: str = "keys") -> str:
    first, last = (f"{before}{rank}{after}" for rank in (ranks[0], ranks[-1]))
    return first if len(ranks) == 1 else f"{first} to {last} ({len(ranks)} {noun})"
