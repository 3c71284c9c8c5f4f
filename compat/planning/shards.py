"""Spread a plan's cells over machines so that each needs only a few stacks."""

import itertools
from collections.abc import Sequence

from compat.model.results import Cell
from compat.planning.plan import Plan


def shard_cells(plan: Plan, index: int, count: int) -> list[Cell]:
    return cells_of_shard(list(plan.stacks), plan.cells, index, count)


def cells_of_shard(labels: Sequence[str], cells: Sequence[Cell], index: int, count: int) -> list[Cell]:
    """The stacks fall into groups, and a block is all the cells between two groups. `index` starts at 1."""
    groups = next(n for n in itertools.count(1) if _blocks(n) >= count)
    group_of = {label: position * groups // len(labels) for position, label in enumerate(labels)}
    blocks = list(itertools.combinations_with_replacement(range(groups), 2))
    ours = {block for position, block in enumerate(blocks) if position * count // len(blocks) == index - 1}
    return [cell for cell in cells if tuple(sorted(group_of[label] for label in cell)) in ours]


def shard_names(plan: Plan, stacks_per_shard: int) -> list[str]:
    """The shards, as `I/N`, that have cells and need no more than so many stacks."""
    fits = len(plan.stacks) <= stacks_per_shard
    count = 1 if fits else _blocks(-(-len(plan.stacks) // (stacks_per_shard // 2)))
    return [f"{index}/{count}" for index in range(1, count + 1) if shard_cells(plan, index, count)]


def _blocks(groups: int) -> int:
    return groups * (groups + 1) // 2
