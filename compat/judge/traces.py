"""Read the traces that the ranks of a watched launch wrote, a few steps at a time."""

import itertools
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
    offset: int = 0
    roles: Mapping[str, Role] = field(default_factory=dict)
    steps: Mapping[int, Mapping[int, StepRecord]] = field(default_factory=dict)  # by step, and then by rank

    def read(self, wanted: Container[int]) -> "Trace":
        """Return the trace with these steps in memory."""
        roles: dict[str, Role] = {}
        steps: dict[int, dict[int, StepRecord]] = defaultdict(lambda: defaultdict(StepRecord))
        for rank, file in sorted(self.files.items()):
            for step, text in _lines(file):
                if step + self.offset in wanted or '"roles"' in text:
                    entry: Entry = json.loads(text)
                    roles |= entry.get("roles", {})
                    if step + self.offset in wanted:
                        steps[step + self.offset][rank].add(entry)
        for ranks in steps.values():
            join_shards([_as_tree(record.before) for record in ranks.values()])
            join_shards([_as_tree(record.after) for record in ranks.values()])
        return Trace(self.files, self.offset, roles, dict(steps))

    def stream(self, rank: int, wanted: Container[int]) -> Iterator[tuple[int, StepRecord]]:
        for step, lines in itertools.groupby(_lines(self.files[rank]), key=lambda line: line[0] + self.offset):
            if step in wanted:
                record = StepRecord()
                for _, text in lines:
                    record.add(json.loads(text))
                yield step, record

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

    def curve(self, before: int) -> tuple[tuple[int, float | None], ...]:
        losses = ((step, self.loss(step)) for step in sorted(self.steps) if step < before)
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


def first_differences(one: Trace, other: Trace, steps: range) -> set[int]:
    """Return the first of these steps at which each value differs on each rank, and that at which the loss does."""
    found: dict[tuple[int, str], int] = {}
    for rank in one.files.keys() & other.files.keys() if steps else ():
        for (step, ours), (_, theirs) in zip(one.stream(rank, steps), other.stream(rank, steps), strict=False):
            names = [name for name, text in ours.values.items() if theirs.values.get(name, text) != text]
            for name in names + [""] * (repr(ours.losses) != repr(theirs.losses)):
                found.setdefault((rank, name), step)
    return set(found.values())


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    with file.open(encoding="utf-8") as lines:
        for line in lines:
            if line.endswith("\n"):  # a process may be killed in the middle of a line
                step, _, text = line.partition(" ")
                yield int(step), text


def _as_tree(leaves: Mapping[str, Record]) -> Record:
    items = [("str", name, record) for name, record in leaves.items()]
    return ContainerRecord(kind="container", type="dict", items=items, ordered=False, keeps_order=False)
