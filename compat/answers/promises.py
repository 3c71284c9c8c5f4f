"""Find the stacks at the edge of what the answers promise, so that a sweep can run them."""

from collections.abc import Iterator, Mapping, Sequence

from compat.answers.answer import STORED
from compat.answers.answerer import Answerer
from compat.answers.axes import Stop, Versions
from compat.model.libraries import foundations
from compat.subjects.workloads import catalog

FIRST_DAY = "2024-01-01"  # no library is tried as older than it was on this day
Group = tuple[Versions, tuple[str, ...]]  # some releases, and the workloads to run with them


class Promises:
    def __init__(self, answerer: Answerer, framework: str) -> None:
        self._answerer, self._framework, self.axes = answerer, framework, answerer.axes(framework)

    def libraries_of(self, workloads: Sequence[str]) -> list[str]:
        """Return the libraries that these workloads need, the framework first."""
        rests_on = (name for each in workloads for name in catalog().workloads[each].rests_on(self._framework))
        return list(dict.fromkeys([self._framework, *rests_on, *(n for n in foundations() if n in self.axes.stops)]))

    def is_promised(self, workload: str, pins: Versions) -> bool:
        """Say whether the answer is that these releases get the state of their own checkpoint back."""
        side = self._answerer.known.of_releases(pins, self._framework)
        parts = self._answerer.answer(workload, side, side, "same").parts
        return all(word == "yes" for part, word in parts if part in STORED)

    def newest_beside(self, workloads: Sequence[str], pins: Versions) -> Versions | None:
        """Add the newest release of each other library with which all these workloads are promised to resume."""
        first, *rest = [name for name in self.libraries_of(workloads) if name not in pins] or [""]
        for chosen in self._fitting(workloads, first, pins) if first else [pins]:
            for name in rest:
                chosen = next(self._fitting(workloads, name, chosen), chosen)
            if chosen.keys() >= set(rest) and all(self.is_promised(each, chosen) for each in workloads):
                return chosen
        return None

    def unseen_with_oldest(self, workload: str, stop: Stop, other: str) -> Versions | None:
        """Return a stop's versions with the oldest `other` that is not known to fail, if nothing speaks for that."""
        names, fit = self.libraries_of([workload]), self._answerer.fit(workload, self._framework)
        own = {name: version for name, version in stop.versions.packages.items() if name in names}
        offered = [each.release for each in self.axes.stops[other] if other in own and not each.release.yanked]
        for release in offered[max(0, sum(each.day < FIRST_DAY for each in offered) - 1) :]:
            if not (trouble := fit.trouble(pins := own | {other: release.version})):
                return None
            if not trouble.stage:
                return pins if self.is_promised(workload, own) else None
        return None

    def _fitting(self, workloads: Sequence[str], name: str, chosen: Versions) -> Iterator[Versions]:
        fits = [self._answerer.fit(each, self._framework) for each in workloads]
        offered = (stop.release for stop in reversed(self.axes.stops[name]))
        wider = ({**chosen, name: each.version} for each in offered if not (each.yanked or each.broken))
        return (each for each in wider if not any(fit.trouble(each) for fit in fits))


def grouped(pins_by_workload: Mapping[str, Versions | None]) -> list[Group]:
    """Let the workloads share an environment where they agree on every release."""
    groups: list[Group] = []
    for workload, pins in ((name, each) for name, each in pins_by_workload.items() if each):
        agreeing = (at for at, (its, _) in enumerate(groups) if {**its, **pins} == {**pins, **its})
        if (at := next(agreeing, None)) is None:
            groups.append((pins, (workload,)))
        else:
            groups[at] = {**groups[at][0], **pins}, (*groups[at][1], workload)
    return groups
