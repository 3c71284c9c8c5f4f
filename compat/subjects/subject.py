"""Define what the later stages may ask of a subject, so that they need not know which kind it is."""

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
    definitions: list[str]  # the source of a function for each step of its history, and of what those use
    beside: dict[str, str] = field(default_factory=dict)  # the text of each file that goes beside the script
    has_tolerance: bool = False  # whether it defines `tolerance()`
    start: str = ""  # the statement that runs `steps`, if not the usual save, load and comparison


class Subject(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def kind(self) -> Kind: ...

    @property
    def case(self) -> Case | None:
        """Return the case to store beside its results, if it is a generated tree."""

    @property
    def setup(self) -> Setup | None:
        """Return the setup to store beside its results, if it runs a trainer."""

    @property
    def generated(self) -> bool:
        """Return whether it was drawn at random. It can then be shrunk, and no finding is sure to show in it."""

    @property
    def size(self) -> tuple[int, ...]:
        """Return a key that sorts the subjects that are easiest to read and cheapest to run first."""

    @property
    def conduct(self) -> Conduct: ...

    def topology(self, action: Action) -> Topology: ...

    def history(self, save: str, load: str) -> History:
        """Return its steps, given the labels of the stacks that save and load."""

    def parts(self) -> dict[Part, Self]:
        """Return, for each part of a workload, a subject whose load stops there. Other subjects have no parts."""

    def features(self, path: TextPath = ()) -> Features:
        """Return what it exercises at that path of its state, in the words that expectations use."""

    def triggers(self, path: TextPath = ()) -> Features:
        """Return those of its features that the simplest subject lacks."""

    def with_topology_of(self, action: Action) -> Self:
        """Return a control that both saves and loads on the topology of that action."""

    def without_crossing(self) -> Self:
        """Return a control for a move between frameworks, in which the saving framework also loads."""

    def shrink(self, still_fails: Callable[[Self], bool], budget: int) -> Self:
        """Return the simplest subject that still fails, as found within `budget` tries."""

    def files(self) -> dict[str, str]:
        """Return the text of each of its source files, the main one first. A generated tree has none."""

    def script(self, excerpt: Excerpt) -> ScriptParts:
        """Return its part of a standalone script, and add the worker's code that this needs to `excerpt`."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Trial:
    """A trial is one subject in one cell."""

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
