"""Say what the sweep measures: each library on each of its frameworks, with the workloads that rest on it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from compat.model.errors import UsageError
from compat.model.libraries import Library, foundations, libraries
from compat.model.measurements import axis_name
from compat.model.runtimes import RUNTIMES
from compat.model.setup import Move
from compat.model.wording import join_with_and
from compat.stacks.catalog import Stack, as_pins
from compat.stacks.releases import Release, python_of, releases
from compat.subjects.registries import swept_setups
from compat.subjects.setups import TrainingSubject
from compat.subjects.stored import stored_setups
from compat.subjects.workloads import catalog

RESIZES: tuple[Move, ...] = ("fewer", "more")


@dataclass(frozen=True)
class Axis:
    package: str
    framework: str
    wanted: SpecifierSet

    @property
    def name(self) -> str:
        return axis_name(self.package, self.framework)

    @property
    def library(self) -> Library:
        return libraries()[self.package]

    @functools.cached_property
    def workloads(self) -> list[str]:
        names = catalog().workloads_between(self.framework, self.framework)
        rests_on = {name: catalog().workloads[name].rests_on(self.framework) for name in names}
        return [name for name in names if self.library.is_foundation or self.package in rests_on[name]]

    @functools.cached_property
    def others(self) -> list[str]:
        """Return the libraries that stay while this one moves, the framework last."""
        names = (name for each in self.workloads for name in catalog().workloads[each].rests_on(self.framework))
        found = dict.fromkeys([*names, *foundations()]).keys() - {self.package}
        return sorted(found, key=lambda name: (name == self.framework, name))

    @functools.cached_property
    def releases(self) -> list[Release]:
        """Return its releases. Of a foundation, only the first of each series counts."""
        found = [each for each in releases(self.package) if self.wanted.contains(each.version, prereleases=False)]
        if not found:
            raise UsageError(f"{self.package} has no release {self.wanted}")
        return [each for each in found if not (self.library.is_foundation and each.version.micro)]

    @property
    def _in_every_stack(self) -> tuple[str, ...]:
        return libraries()[RUNTIMES[self.framework].lead_package].in_every_layer

    def requirements(self, release: Release) -> tuple[str, ...]:
        own = f"{self.package}=={release.version}", *self.library.needs(self.framework, str(release.version))
        others = (line for name in self.others for line in libraries()[name].requirements(self.framework))
        return tuple(dict.fromkeys((*own, *others, *self._in_every_stack)))

    def stack_of(self, pins: Mapping[str, str], cutoff: str) -> Stack:
        """Return the stack of these releases and of what they need. It goes by the release of this axis among them."""
        needs = (line for name, version in pins.items() for line in libraries()[name].needs(self.framework, version))
        lines = tuple(dict.fromkeys((*sorted(as_pins(pins)), *sorted(needs), *self._in_every_stack)))
        label = f"{self.package}=={pins[self.package]}"
        return Stack(label=label, pins=lines, python=python_of(self.framework, cutoff, pins), cutoff=cutoff)

    def subjects(self, *moves: Move) -> list[TrainingSubject]:
        setups = catalog().workload_setups(f"{self.framework}-{self.framework}")
        return [TrainingSubject(each) for each in setups if each.workload in self.workloads and each.move in moves]

    @functools.cached_property
    def models(self) -> list[TrainingSubject]:
        """Return the model of each finding about this library's models, and those that many people train."""
        own = [name for name in self.workloads if catalog().workloads[name].libraries[0] == self.package]
        known = (*stored_setups().values(), *swept_setups(f"{self.framework}-{self.framework}"))
        setups = (each for each in known if each.model and each.workload in own)
        return list(map(TrainingSubject, dict.fromkeys(setups)))


def chosen_axes(requirements: Sequence[str]) -> list[Axis]:
    """Return the axes of these libraries, each with its range of releases. Without requirements, return all."""
    every = (
        Axis(name, framework, SpecifierSet(f">={library.first_release}"))
        for name, library in libraries().items()
        for framework in library.frameworks
    )
    # Those with the most workloads come first, so that no long one is left to run alone at the end.
    possible = sorted((axis for axis in every if axis.workloads), key=lambda axis: -len(axis.workloads))
    names = list(dict.fromkeys(axis.package for axis in possible))
    wanted: dict[str, SpecifierSet] = {}
    for text in requirements or names:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            requirement = None
        if not requirement or (name := canonicalize_name(requirement.name)) not in names:
            raise UsageError(
                f"{text!r} is none of {join_with_and(sorted(names))}, with or without a range such as >=2.6"
            )
        if name in wanted:
            raise UsageError(f"{requirement.name} is given twice; give one range, such as '>=2.6,<2.9'")
        wanted[name] = requirement.specifier
    return [replace(a, wanted=a.wanted & wanted[name]) for name in wanted for a in possible if a.package == name]
