"""Find the side of a question that a name, some releases or a file stands for, from the measurements alone."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from compat.answers.axes import Axes, parse_version
from compat.answers.question import Question, StackSide, questions_between, sides_of
from compat.answers.stated import stated_versions
from compat.findings.known import known_findings
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.history import ACTIONS
from compat.model.libraries import libraries
from compat.model.measurements import Measurements
from compat.model.results import StackInfo
from compat.model.runtimes import RUNTIMES
from compat.stacks.catalog import Stack, as_pins, pinned_labels, public_versions
from compat.stacks.references import SERIES, find_stacks, framework_of_pins, pins_in, usual_spelling

LEADS = " or ".join(runtime.lead_package for runtime in RUNTIMES.values())


@dataclass(frozen=True)
class KnownSides:
    measurements: Measurements
    of_run: Sequence[StackSide]
    axes: Callable[[str], Axes]

    def questions(
        self, references: tuple[str, str], on: tuple[str | None, str | None], own: Mapping[str, Stack] | None = None
    ) -> list[Question]:
        return questions_between(self.find(references[0], own), self.find(references[1], own), on)

    def find(self, reference: str, own: Mapping[str, Stack] | None = None) -> list[StackSide]:
        """Return one side for each framework of the stack that a name, some releases or a path refer to."""
        reference = usual_spelling(reference)
        base, _, python = reference.strip().partition("@")
        if pins := pins_in(base):
            side = self.of_releases(pins, framework_of_pins(pins))
            versions = revise(side.versions, python=python or side.versions.python)
            return [replace(side, reference=side.reference + f"@{python}" * bool(python), versions=versions)]
        first, *others = find_stacks([reference], own)[reference]
        if others:
            raise UsageError(f"{reference} stands for several stacks; ask about one, such as {others[-1].label}")
        installed, not_installed = stated_versions(first)
        packages = {name: self._measured_spelling(name, version) for name, version in installed.packages.items()}
        stated = sides_of(reference, revise(installed, packages=packages))
        is_as_measured = first.lock_name or (not stated and first.floats and first.framework)
        same = [self._named_apart(side) for side in self.of_run if is_as_measured and side.reference == first.label]
        if not (same or stated):
            raise _no_version_error(reference, first)
        return same or [replace(side, is_own=True, others=not_installed) for side in stated]

    def of_releases(self, pins: Mapping[str, str], framework: str) -> StackSide:
        """Return these releases with all else as of the newest one's day."""
        axes = self.axes(framework)
        exact = {name: self._release(name, version, axes) for name, version in pins.items()}
        versions = axes.as_of_their_day(exact)
        holding = (public_versions(side.versions.packages) for side in self.of_run if side.framework == framework)
        # What no axis has is as in a stack of the run with these releases, if there is one.
        if of_run := next((each for each in holding if exact.items() <= each.items()), None):
            versions = revise(versions, packages=of_run | versions.packages)
        return StackSide(",".join(as_pins(exact)), versions, pins=exact)

    def completed(self, side: StackSide) -> StackSide:
        """Give a side the libraries that it leaves open, as of the day of its newest one, and drop builds' names."""
        axes, stated = self.axes(side.framework), public_versions(side.versions.packages)
        swept = {name: version for name, version in stated.items() if axes.stop(name, version)}
        of_its_day = axes.as_of_their_day(swept)
        versions = {"packages": of_its_day.packages | stated, "python": side.versions.python or of_its_day.python}
        return replace(side, versions=side.versions.model_copy(update=versions))

    def newest_release(self, package: str) -> Version | None:
        versions = (
            stack.packages.get(package) for batch in self.measurements.batches for stack in batch.stacks.values()
        )
        return max((parse_version(each.partition("+")[0]) for each in set(versions) if each), default=None)

    @functools.cached_property
    def listed(self) -> list[StackSide]:
        """List the stacks of the run, once for each framework that they hold."""
        return list(map(self._named_apart, self.of_run))

    def _named_apart(self, side: StackSide) -> StackSide:
        """Name the packages with which a stack of the run behaves otherwise than its release as of its own day."""
        lead, axes = RUNTIMES[side.framework].lead_package, self.axes(side.framework)
        if not axes.stop(lead, version := side.version_of(lead)):
            return side
        names = self._deciding_packages(side.versions, axes.as_of_their_day({lead: str(version)}))
        return replace(side, unlike_release=", ".join(f"{name} {side.version_of(name)}" for name in names))

    def _deciding_packages(self, one: StackInfo, other: StackInfo) -> list[str]:
        """Return the packages between whose two versions lies a finding that a sweep has shown."""
        tables = (table for sweep in self.measurements.sweeps.values() for table in sweep.tables if not table.model)
        shown = {name for table in tables for name in table.findings}
        blocks = [block for entry in known_findings().values() if entry.id in shown for block in entry.where]

        def decides(package: str) -> bool:
            moved = one.model_copy(update={"packages": one.packages | {package: other.packages[package]}})
            return any(each.admits(action, one) != each.admits(action, moved) for each in blocks for action in ACTIONS)

        differing = (name for name, version in one.packages.items() if other.packages.get(name, version) != version)
        return [name for name in differing if name in libraries() and decides(name)]

    def _release(self, package: str, version: str, axes: Axes) -> str:
        """Spell a release as it was measured. A series stands for its newest release, and a build for its release."""
        if not (series := SERIES.fullmatch(version)):
            return self._measured_spelling(package, Version(version).public)
        if not (newest := axes.newest_of_series(package, series[1])):
            raise UsageError(f"no release of {package} {version} was measured; give one exact release")
        return newest

    def _measured_spelling(self, package: str, version: str) -> str:
        """Return 2.6.0 for 2.6 if that is how the release was measured, since releases are looked up by their text."""
        release, plus, build = version.partition("+")
        padded = release + ".0" * (2 - release.count("."))
        stacks = (stack for batch in self.measurements.batches for stack in batch.stacks.values())
        is_measured = padded != release and any(
            each.packages.get(package, "").partition("+")[0] == padded for each in stacks
        )
        return padded + plus + build if is_measured else version


def _no_version_error(reference: str, stack: Stack) -> UsageError:
    if not (stack.floats and stack.framework):
        return UsageError(
            f"{reference} gives no exact version of {LEADS}, and `ask` resolves nothing. "
            "Give a lock file or a release such as torch==2.7.1, or measure it with `ckpt-compat run`"
        )
    newest = pinned_labels(stack.framework)[-1]
    return UsageError(
        f"{reference} is whatever is newest today, and `ask` uses no network. Ask about {newest}, the newest named "
        f"stack, or about a release, or measure {reference} with `ckpt-compat run`"
    )
