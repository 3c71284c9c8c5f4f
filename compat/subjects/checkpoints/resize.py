"""What would go wrong at another world size, from a checkpoint's metadata alone."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from compat.subjects.checkpoints.identified import Identified

RANK_IN_KEY = re.compile(r"(?i)(?<![a-z])((?:dp|tp|pp|local|global)?_?rank[_.-]?)(\d+)")


def key_problems(checkpoint: Identified, world: int) -> Iterator[str]:
    families: dict[tuple[str, str], set[int]] = defaultdict(set)
    for key in checkpoint.keys:
        if match := RANK_IN_KEY.search(key):
            families[key[: match.end(1)], key[match.end() :]].add(int(match[2]))
    for (before, after), ranks in families.items():
        # Data-parallel ranks can be a fraction of the world, and then they grow with it.
        saved = checkpoint.ranks or len(ranks)
        share = saved // len(ranks) if saved % len(ranks) == 0 else 1
        wanted = set(range(world // share if world % share == 0 else world))
        if ranks == {0} and saved > 1:
            continue
        if missing := sorted(wanted - ranks):
            yield f"missing, so the load fails: {_span(before, missing, after)}"
        if unread := sorted(ranks - wanted):
            yield f"left unread, so silently lost: {_span(before, unread, after)}"


def shape_problems(checkpoint: Identified, world: int) -> Iterator[str]:
    """The first split dimension is taken to absorb the change, and the other splits to stay as they are."""
    for name, array in checkpoint.arrays.items():
        split = [dimension for dimension, parts in enumerate(array.parts) if parts > 1]
        if not split or not array.shape:
            continue
        others = math.prod(array.parts[dimension] for dimension in split[1:])
        parts, size = world // others if world % others == 0 else world, array.shape[split[0]]
        if size % parts:
            effect = "JAX refuses that" if checkpoint.kind == "orbax" else "its shards will be uneven"
            yield f"does not divide: {name} {list(array.shape)}, dimension {split[0]} into {parts} parts; {effect}"


def _span(before: str, ranks: Sequence[int], after: str) -> str:
    first, last = (f"{before}{rank}{after}" for rank in (ranks[0], ranks[-1]))
    return first if len(ranks) == 1 else f"{first} to {last} ({len(ranks)} keys)"
