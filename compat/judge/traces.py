"""Read the traces that the ranks of a watched launch wrote, a few steps at a time."""

import json
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from compat.judge.ranks import join_shards
from compat.worker.records import ContainerRecord, Record
from compat.worker.watching.trace import Entry, Role

When = Literal["before", "after"]


@dataclass
class StepRecord:
    """This is all that one rank noted of one step."""

    values: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list[str]] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    before: dict[str, Record] = field(default_factory=dict)
    after: dict[str, Record] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        self.values |= entry.get("values", {})
        self.rows |= entry.get("rows", {})
        self.losses += entry.get("losses", [])
        self.before |= entry.get("before", {})
        self.after |= entry.get("after", {})


@dataclass(frozen=True)
class Trace:
    """A trace gives each step the number that it has in the training run, which a restart's own count does not."""

    files: Mapping[int, Path]  # by rank
    offset: int
    roles: Mapping[str, Role]
    steps: Mapping[int, Mapping[int, StepRecord]]  # by step, and then by rank

    @property
    def ranks(self) -> list[int]:
        return sorted(self.files)

    def at(self, step: int, rank: int) -> StepRecord:
        return self.steps.get(step, {}).get(rank) or StepRecord()

    def values(self, step: int, rank: int, *roles: Role) -> dict[str, str]:
        return {name: text for name, text in self.at(step, rank).values.items() if self.roles[name] in roles}

    def state(self, step: int, rank: int, when: When, *roles: Role) -> dict[str, Record]:
        leaves: dict[str, Record] = getattr(self.at(step, rank), when)
        return {name: record for name, record in leaves.items() if self.roles[name] in roles}

    def rows(self, step: int) -> set[str]:
        """Return the rows of the batches of all ranks together."""
        named = (pair for rank in self.ranks for pair in self.at(step, rank).rows.items())
        return {row for name, rows in named if self.roles[name] == "data" for row in rows}

    def loss(self, step: int) -> float | None:
        losses = [sum(record.losses) for record in self.steps.get(step, {}).values() if record.losses]
        return sum(losses) / len(losses) if losses else None

    def curve(self) -> tuple[tuple[int, float | None], ...]:
        losses = ((step, self.loss(step)) for step in sorted(self.steps))
        return tuple((step, loss if math.isfinite(loss) else None) for step, loss in losses if loss is not None)

    def steps_with(self, values: Mapping[str, str], rank: int) -> Iterator[int]:
        """Yield each step of the whole launch that has these values, without holding the others in memory."""
        found: dict[str, str] = {}
        current = 0
        for step, text in _lines(self.files[rank]) if values else ():
            if any(each in text for each in values.values()):
                found, current = found if step == current else {}, step
                new = {name: each for name, each in json.loads(text).get("values", {}).items() if name in values}
                if new and (found := found | new) == values:
                    yield step + self.offset


def read_trace(files: Mapping[int, Path], wanted: Container[int], offset: int = 0) -> Trace:
    roles: dict[str, Role] = {}
    steps: dict[int, dict[int, StepRecord]] = defaultdict(lambda: defaultdict(StepRecord))
    for rank, file in sorted(files.items()):
        for step, text in _lines(file):
            if step + offset in wanted or '"roles"' in text:
                entry: Entry = json.loads(text)
                roles |= entry.get("roles", {})
                if step + offset in wanted:
                    steps[step + offset][rank].add(entry)
    for ranks in steps.values():
        join_shards([_as_tree(record.before) for record in ranks.values()])
        join_shards([_as_tree(record.after) for record in ranks.values()])
    return Trace(files, offset, roles, dict(steps))


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    with file.open(encoding="utf-8") as lines:
        for line in lines:
            if line.endswith("\n"):  # a process may be killed in the middle of a line
                step, _, text = line.partition(" ")
                yield int(step), text


def _as_tree(leaves: Mapping[str, Record]) -> Record:
    items = [("str", name, record) for name, record in leaves.items()]
    return ContainerRecord(kind="container", type="dict", items=items, ordered=False, keeps_order=False)
