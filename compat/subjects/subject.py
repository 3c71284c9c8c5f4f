"""What the later stages may ask of anything that fills a cell of the grid. They never ask which kind it is."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, Self

from compat.model.case import Case
from compat.model.history import ACTIONS, Conduct, History
from compat.model.results import Cell, Kind
from compat.model.setup import Part, Setup
from compat.model.topology import Topology, devices, processes
from compat.model.verdicts import TextPath
from compat.subjects.excerpt import Excerpt
from compat.worker.messages import Action

Features = frozenset[str]
SCRIPT = "reproduce.py"
# The feature of a use that many people write, but that the library does not document.
PITFALL = "use:undocumented"
FAULT = "fault:"  # begins the feature of a kill, a full disk or a damage


@dataclass(frozen=True)
class ScriptParts:
    """A subject's share of a standalone script."""

    definitions: list[str]  # of a function for each step of its history, and what they use
    beside: dict[str, str] = field(default_factory=dict)  # files by name
    has_tolerance: bool = False  # whether it defines `tolerance()`
    start: str = ""  # the statement that runs `steps`, if not the usual save, load and comparison


class Subject(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def kind(self) -> Kind:
        """For its results."""

    @property
    def case(self) -> Case | None:
        """The data to store beside its results, if it is data."""

    @property
    def setup(self) -> Setup | None:
        """The same, if it is a training setup."""

    @property
    def generated(self) -> bool:
        """Whether it was drawn at random. It can then be shrunk, and no finding is sure to show in it."""

    @property
    def size(self) -> tuple[int, ...]:
        """For choosing the example that is easiest to read and cheapest to run."""

    @property
    def conduct(self) -> Conduct: ...

    def topology(self, action: Action) -> Topology: ...

    def history(self, save: str, load: str) -> History:
        """From the stack that saves it to the stack that loads it."""

    def parts(self) -> dict[Part, Self]:
        """Of a workload, its parts, each with a subject whose load goes no further."""

    def features(self, path: TextPath = ()) -> Features:
        """What it exercises at that path of its state, in the words of expectations."""

    def triggers(self, path: TextPath = ()) -> Features:
        """Those of its features that the simplest subject lacks."""

    def held_still(self, action: Action) -> Self:
        """A control: with the topology of that side on both sides."""

    def read_back(self) -> Self:
        """A control between frameworks: as the stack that saved it would load it."""

    def shrunk(self, still_fails: Callable[[Self], bool], budget: int) -> Self: ...

    def files(self) -> dict[str, str]:
        """Its own source by file name, the main one first, if it is code."""

    def script(self, excerpt: Excerpt) -> ScriptParts:
        """What it needs of the worker's code goes into `excerpt`."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Trial:
    """A subject in a cell."""

    subject: Subject
    save: str
    load: str

    @property
    def cell(self) -> Cell:
        return self.save, self.load

    @functools.cached_property
    def history(self) -> History:
        return self.subject.history(self.save, self.load)

    def stack(self, action: Action) -> str:
        return self.save if action == "save" else self.load


def topology_features(save_on: Topology, load_on: Topology) -> Iterator[str]:
    for name, count in (("processes", processes), ("devices", devices)):
        before, after = count(save_on), count(load_on)
        yield from (f"{action}:many-{name}" for action, n in zip(ACTIONS, (before, after), strict=True) if n > 1)
        if before != after:
            yield from ("topology:changed", f"{name}:changed", f"{name}:{'fewer' if after < before else 'more'}")
