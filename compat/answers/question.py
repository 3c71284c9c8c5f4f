"""A question has the versions on each of two sides, and a move."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.model.topology import Topology, devices, parse_topology
from compat.model.wording import join_with_and
from compat.subjects.workloads import catalog


@dataclass(frozen=True, eq=False)
class StackSide:
    """A stack stands on one side of a question with one of its frameworks."""

    reference: str  # as `ask` and `run` take it
    versions: StackInfo  # its framework is always set
    is_whole: bool = False  # whether it lacks every package that it does not name
    is_own: bool = False  # it comes from the user's file, interpreter or configuration
    # For each package that its files name and it need not install: a version, a range, or a URL or path.
    others: Mapping[str, str] = field(default_factory=dict)
    pins: Mapping[str, str] = field(default_factory=dict)  # the releases that it was given as, if it was
    unlike_release: str = ""  # the packages with which a run's stack behaves otherwise than its swept release

    @property
    def framework(self) -> str:
        return str(self.versions.framework)

    @property
    def title(self) -> str:
        if self.pins.keys() - {RUNTIMES[self.framework].lead_package}:
            return join_with_and(f"{name} {version}" for name, version in self.pins.items())
        return (self.versions.title or self.reference) + (f" with {self.unlike_release}" if self.unlike_release else "")

    def version_of(self, package: str) -> str | None:
        return release_in(self.versions, package)

    def stated(self, package: str) -> str | None:
        """Return its exact version, or else what the user's file asks for, or None if it is not named."""
        return self.version_of(package) or self.others.get(package)

    def completed_by(self, measured: StackInfo) -> StackInfo:
        """Return its versions, and the measured ones for whatever it leaves open."""
        if self.versions is measured:
            return self.versions
        packages, python = measured.packages | self.versions.packages, self.versions.python or measured.python
        return self.versions.model_copy(update={"packages": packages, "python": python})


@dataclass(frozen=True)
class Question:
    save: StackSide
    load: StackSide
    on: tuple[Topology, Topology] | None = None  # if None, the topology stays as it is

    @property
    def move(self) -> Move:
        if not self.on or self.on[0] == self.on[1]:
            return "same"
        before, after = map(devices, self.on)
        return "resplit" if before == after else "fewer" if after < before else "more"


def questions_between(
    saves: Iterable[StackSide], loads: Iterable[StackSide], on: tuple[str | None, str | None]
) -> list[Question]:
    """Return one question for each framework that both sides hold."""
    if on[1] and not on[0]:
        raise UsageError("give --save-on too: the answer depends on whether the number of devices falls or rises")
    return [
        Question(save, load, (_topology(on[0], save), _topology(on[1] or on[0], load)) if on[0] else None)
        for save, load in pairs_of(saves, loads)
    ]


def _topology(text: str, side: StackSide) -> Topology:
    """Read a topology or a bare number of devices. In torch each device is a rank, however many a machine has."""
    try:
        topology = parse_topology(f"1x{text}" if text.isdigit() else text, to_run=False)
    except ValueError as error:
        raise UsageError(f"{text!r} is neither a number of devices nor processes x devices each, as in 2x4") from error
    return topology if RUNTIMES[side.framework].several_devices else f"{devices(topology)}x1"


def release_in(versions: StackInfo, package: str) -> str | None:
    """Return a package's version without the name of its build: 2.6.0 for 2.6.0+cu124."""
    return versions.packages.get(package, "").partition("+")[0] or None


def sides_of(reference: str, versions: StackInfo) -> list[StackSide]:
    """Return one side for each framework that a whole stack holds."""
    held = [name for name, runtime in RUNTIMES.items() if {name, runtime.lead_package} & versions.packages.keys()]
    return [StackSide(reference, revise(versions, framework=name), is_whole=True) for name in held]


def pairs_of(saves: Iterable[StackSide], loads: Iterable[StackSide]) -> list[tuple[StackSide, StackSide]]:
    """Pair the sides that have the same framework. If none have, pair the one framework with the other."""
    pairs = list(itertools.product(saves, loads))
    return [(save, load) for save, load in pairs if save.framework == load.framework] or pairs


def moves_between(save: StackSide, load: StackSide) -> tuple[Move, ...]:
    """Return the moves that two topologies can give. A torch rank has one device, so a total has only one split."""
    return tuple(catalog().moves[f"{save.framework}-{load.framework}"])
