"""List the points at which a fault can strike a scenario, and make a subject of each."""

import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from compat.judge.records import nodes, pieces_of
from compat.model.faults import POINTS, Fault, FaultHistory, Survey, fault_of
from compat.model.files import Frozen
from compat.model.history import Conduct, History
from compat.model.results import Cell, Kind
from compat.model.setup import Part
from compat.model.topology import Topology
from compat.model.verdicts import TextPath
from compat.subjects.excerpt import Excerpt
from compat.subjects.scenario import ScenarioRun
from compat.subjects.subject import FAULT, Features, ScriptParts, topology_features
from compat.worker.faults.damage import counterpart, names_under
from compat.worker.faults.points import NAME_PART, VARYING, Point
from compat.worker.faults.watcher import FROM_ELSEWHERE
from compat.worker.messages import Action
from compat.worker.records import Record

BLOCK = 4096  # the most bytes that one damage sets to zero
SAMPLE_BYTES, SAMPLES = 16, 64  # short runs of an array's bytes show where it lies in a file
CLOCK = re.compile(r"\d{6}")  # a time in a name varies, even if the two surveyed saves fell in the same second


class FaultSearch(Frozen):
    """A search tries faults on one scenario in one cell. That scenario's `save` also takes the number of a step."""

    run: ScenarioRun
    save: str
    load: str
    faults: tuple[Fault, ...] = Field(min_length=1)
    stops: int = Field(default=POINTS, ge=1)  # the most points to try of a kill, and of a full disk
    damages: int = Field(default=POINTS, ge=1)

    @property
    def cell(self) -> Cell:
        return self.save, self.load

    @property
    def next_run(self) -> ScenarioRun:
        """Return the run of the restarted job, which saves on the topology that it loaded on."""
        return self.run.with_topology_of("load")

    @property
    def history(self) -> FaultHistory:
        saving, loading = self.run.history(*self.cell).steps
        again = self.next_run.save_history(self.load).steps[0] if "next-save" in self.faults else None
        return FaultHistory(saving, loading, again, self.run.conduct, stops=self.faults != ("damage",))


@dataclass(frozen=True)
class FaultSubject:
    """This subject is one point of a search. Without a point, it is the scenario with no fault."""

    search: FaultSearch
    point: Point | None = None
    position: int = 0  # among the points of its search
    case = None
    setup = None
    generated = False

    @property
    def id(self) -> str:
        if not (point := self.point):
            return self.search.run.id
        place = f"byte {point.offset}" if self.fault == "damage" else f"rank {point.rank}"
        return f"{self.search.run.id}: {point.how}, {place}, {point.what} #{point.nth}"

    @property
    def fault(self) -> Fault | None:
        return fault_of(self.point.how) if self.point else None

    @property
    def kind(self) -> Kind:
        return "scenario" if not self.point else "damage" if self.fault == "damage" else "kill"

    @property
    def size(self) -> tuple[int, ...]:
        """Prefer a point whose file names are the same in every run, since it is the surest to be found again."""
        return *self.search.run.size, bool(self.point and "*" in self.point.what), self.position

    @property
    def conduct(self) -> Conduct:
        return self.search.run.conduct

    def topology(self, action: Action) -> Topology:
        return self.search.run.topology(action)

    def history(self, save: str, load: str) -> History:
        """Return the save and the load, without the fault between them."""
        return self.search.run.history(save, load)

    def parts(self) -> dict[Part, Self]:
        return {}

    def features(self, path: TextPath = ()) -> Features:
        files = {f"at:{self.point.what}"} if self.point else set()
        return self.triggers() | files | set(topology_features(self.topology("save"), self.topology("load")))

    def triggers(self, path: TextPath = ()) -> Features:
        harm = {f"harm:{self.point.how}"} if self.point and self.fault == "damage" else set()
        return self.search.run.triggers() | {f"{FAULT}{self.fault}"} | harm

    def with_topology_of(self, action: Action) -> Self:
        return self

    def without_crossing(self) -> Self:
        return self

    def shrink(self, still_fails: Callable[[Self], bool], budget: int) -> Self:
        return self

    def files(self) -> dict[str, str]:
        return self.search.run.files()

    def script(self, excerpt: Excerpt) -> ScriptParts:
        run, definitions = self.search.run, []
        calls = {"save": run.call_text("save", "directory, step"), "load": run.call_text("load")}
        if "next-save" in self.search.faults and self.fault == "kill":
            calls["again"] = self.search.next_run.call_text("save", "directory, step")
        for name, call in calls.items():
            definitions.append(f"def {name}(directory{'' if name == 'load' else ', step'}):\n    return {call}")
        plain = run.script(excerpt)
        excerpt.add("faults/replay", "Replay")
        again = 'steps["again"] = (again, *steps["load"][1:])\n    ' if "again" in calls else ""
        start = f"{again}Replay(steps, {self.point!r}, tolerance).main()"
        return ScriptParts([*definitions, plain.definitions[-1]], plain.beside, start=start)


def stop_points(survey: Survey, fault: Fault, ranks: int) -> dict[Point, int]:
    """Return the points of a kill or a full disk, each with the position of its operation within its rank."""
    operations, others = survey.operations
    mask = _name_masker(operation.what for operation in others)
    seen, positions = Counter[tuple[int, str]](), Counter[int]()
    points: dict[Point, int] = {}
    for operation in operations:
        rank, what = operation.rank, mask(operation.what)
        seen[rank, what] += 1
        positions[rank] += 1
        if fault == "full-disk":
            stops = ["full-disk"] if operation.takes_space else []
        else:
            stops = ["kill", "kill-all"] if ranks > 1 else ["kill"]
        points |= {Point(how, what, seen[rank, what], rank): positions[rank] for how in stops}
    return points


def blind_spots(survey: Survey, fault: Fault, built_in: bool) -> Iterator[str]:
    """Yield what this save does that a pass at every point of that fault does not vouch for."""
    done = [operation for listing in survey.operations for operation in listing if fault != "damage"]
    yield from dict.fromkeys(operation.blind_spot for operation in done if operation.blind_spot)
    # Ours lie on another file system than their temporary folder, so such a move has been tried.
    if fault == "kill" and not built_in and any(FROM_ELSEWHERE in operation.what for operation in done):
        yield "it moves a file in from another folder, which between two file systems is a copy that a kill can cut"


def damage_points(survey: Survey) -> Iterator[Point]:
    """Yield each harm to each file of step 1, except those that would change nothing."""
    directory, other = survey.checkpoints
    mask, seen, samples = _name_masker(names_under(other)), Counter[str](), _samples(survey.states)
    for name in names_under(directory):
        what, file = mask(name), directory / name
        seen[what] += 1
        places = [("remove", 0, 0)]
        if not file.is_symlink():
            places += _places(file, samples) if file.stat().st_size else []
            places += [("swap", 0, 0)] if counterpart(name, directory, survey.later) else []
        yield from (Point(how, what, seen[what], 0, offset, length) for how, offset, length in dict.fromkeys(places))


def sample_points(points: Sequence[Point], most: int) -> list[Point]:
    """Choose about `most` points evenly. Each kind of stop or harm gets its share, and repeats are dropped first."""
    chosen: set[Point] = set()
    by_how = {how: [each for each in points if each.how == how] for how in dict.fromkeys(each.how for each in points)}
    for done, alike in enumerate(sorted(by_how.values(), key=len)):
        share = max(1, (most - len(chosen)) // (len(by_how) - done))
        firsts = _spread_evenly([each for each in alike if each.nth == 1], share)
        chosen |= {*firsts, *_spread_evenly([each for each in alike if each.nth > 1], share - len(firsts))}
    return [each for each in points if each in chosen]


def _spread_evenly(points: Sequence[Point], most: int) -> list[Point]:
    return [points[round(position)] for position in np.linspace(len(points) - 1, 0, min(most, len(points)))]


def _name_masker(others: Iterable[str]) -> Callable[[str], str]:
    """Return a function that masks the parts of a name that another run of the same save did not have."""
    lasting = {part for text in others for part in re.findall(NAME_PART, text) if not CLOCK.search(part)}
    return lambda text: re.sub(NAME_PART, lambda part: part[0] if part[0] in lasting else VARYING, text)


def _places(file: Path, samples: Sequence[tuple[bytes, int]]) -> list[tuple[str, int, int]]:
    """Return harms to the middle of a file and to an array's values, or to its quarters if those cannot be found."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        size = len(data)
        length = min(BLOCK, max(1, size // 4))
        values = next(([(at, min(BLOCK, room))] for sample, room in samples if (at := data.find(sample)) >= 0), None)
        quarters = [(size // 4, length), (3 * size // 4, length)] if size > BLOCK else []
        blocks = [(size // 2, length), *(values or quarters)]
        places = [("empty", 0, 0), *([("cut", size // 2, 0)] if size > 1 else [])]
        places += [("flip", offset, 1) for offset, _ in blocks]
        return places + [("zero", offset, length) for offset, length in blocks if any(data[offset : offset + length])]


def _samples(states: Sequence[Record]) -> list[tuple[bytes, int]]:
    """Return the first bytes of each quarter of the largest arrays, each with the length of that quarter."""
    arrays = (node for state in states for _, node in nodes(state) if node["kind"] == "array")
    pieces = sorted((piece.values for array in arrays for piece in pieces_of(array)), key=lambda each: -each.nbytes)
    found: dict[bytes, int] = {}
    for raw in (values.reshape(-1).view(np.uint8) for values in pieces[:SAMPLES]):
        room = len(raw) // 4 if len(raw) >= 4 * SAMPLE_BYTES else len(raw)
        found |= {raw[at : at + SAMPLE_BYTES].tobytes(): room for at in range(0, len(raw) - SAMPLE_BYTES + 1, room)}
    return [(sample, room) for sample, room in found.items() if len(set(sample)) > 2][:SAMPLES]
