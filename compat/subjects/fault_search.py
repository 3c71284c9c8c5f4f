"""A search in one cell, and each of its points as a subject."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from compat.model.faults import POINTS, Fault, FaultHistory, fault_of
from compat.model.files import Frozen
from compat.model.history import Conduct, History
from compat.model.results import Cell, Kind
from compat.model.setup import Part
from compat.model.topology import Topology
from compat.model.verdicts import TextPath
from compat.subjects.excerpt import Excerpt
from compat.subjects.scenario import ScenarioRun
from compat.subjects.subject import FAULT, Features, ScriptParts, topology_features
from compat.worker.faults.points import Point
from compat.worker.messages import Action


class FaultSearch(Frozen):
    """The scenario's `save` also takes the number of a step."""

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
    def restarted(self) -> ScenarioRun:
        """As the job that has loaded saves in its turn."""
        return self.run.held_still("load")

    @property
    def history(self) -> FaultHistory:
        saving, loading = self.run.history(*self.cell).steps
        again = self.restarted.saving(self.load).steps[0] if "next-save" in self.faults else None
        return FaultHistory(saving, loading, again, self.run.conduct, stops=self.faults != ("damage",))


@dataclass(frozen=True)
class FaultSubject:
    """Without a point, it is the scenario with no fault."""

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
        """A point whose names are the same in every run is the surest to be found again."""
        return *self.search.run.size, bool(self.point and "*" in self.point.what), self.position

    @property
    def conduct(self) -> Conduct:
        return self.search.run.conduct

    def topology(self, action: Action) -> Topology:
        return self.search.run.topology(action)

    def history(self, save: str, load: str) -> History:
        """Its two programs, without the fault between them."""
        return self.search.run.history(save, load)

    def parts(self) -> dict[Part, Self]:
        return {}

    def features(self, path: TextPath = ()) -> Features:
        files = {f"at:{self.point.what}"} if self.point else set()
        return self.triggers() | files | set(topology_features(self.topology("save"), self.topology("load")))

    def triggers(self, path: TextPath = ()) -> Features:
        harm = {f"harm:{self.point.how}"} if self.point and self.fault == "damage" else set()
        return self.search.run.triggers() | {f"{FAULT}{self.fault}"} | harm

    def held_still(self, action: Action) -> Self:
        return self

    def read_back(self) -> Self:
        return self

    def shrunk(self, still_fails: Callable[[Self], bool], budget: int) -> Self:
        return self

    def files(self) -> dict[str, str]:
        return self.search.run.files()

    def script(self, excerpt: Excerpt) -> ScriptParts:
        run, definitions = self.search.run, []
        calls = {"save": run.call_text("save", "directory, step"), "load": run.call_text("load")}
        if "next-save" in self.search.faults and self.fault == "kill":
            calls["again"] = self.search.restarted.call_text("save", "directory, step")
        for name, call in calls.items():
            definitions.append(f"def {name}(directory{'' if name == 'load' else ', step'}):\n    return {call}")
        plain = run.script(excerpt)
        excerpt.add("faults/replay", "Replay")
        again = 'steps["again"] = (again, *steps["load"][1:])\n    ' if "again" in calls else ""
        start = f"{again}Replay(steps, {self.point!r}, tolerance).main()"
        return ScriptParts([*definitions, plain.definitions[-1]], plain.beside, start=start)
