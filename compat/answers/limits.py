"""Find how far each library can go: the release to stay below after a no, and the newest one that resumes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from compat.answers.answer import Answer
from compat.answers.answerer import Answerer
from compat.answers.axes import Stop, Versions, between, parse_version
from compat.answers.question import Question, StackSide
from compat.model.architectures import Architecture
from compat.model.setup import Move
from compat.model.verdicts import Word
from compat.stacks.catalog import as_pins
from compat.subjects.workloads import catalog

RESUMES: tuple[Word, ...] = ("yes", "care")


@dataclass(frozen=True)
class Limit:
    """A failure begins with this release of a library, on the way from the one that saved."""

    library: str
    fails_from: str
    last_good: str
    # The answer with only this library held at `last_good`, or None if that is not enough.
    then: Word | None

    @property
    def is_upgrade(self) -> bool:
        return parse_version(self.fails_from) > parse_version(self.last_good)


@dataclass(frozen=True)
class Reach:
    """One can go to this release of a library and resume, if these others move with it."""

    library: str
    saved_with: str
    release: str
    word: Word
    moving: Versions
    stack: str  # as --load takes it
    stopped_by: Answer | None  # the answer for the next release, if there is one


def limit_of(answerer: Answerer, answer: Answer, question: Question, model: Architecture | None = None) -> Limit | None:
    """Return the one library that can be held back so that a no resumes, or else the one that is to blame."""
    if answer.word != "no" or question.save.framework != question.load.framework:
        return None
    workload, axes = answer.workload, answerer.axes(question.save.framework)
    save, load = (answerer.completed(side) for side in (question.save, question.load))
    names = catalog().workloads[workload].rests_on(save.framework)
    ways = {
        name: between(axes.stops[name], end, start)
        for name in sorted(names, key=lambda name: name not in answer.blamed)
        if (start := axes.stop(name, save.version_of(name))) and (end := axes.stop(name, load.version_of(name)))
    }

    def held_back(name: str) -> Iterator[tuple[Stop, Stop, StackSide]]:
        usable = (stop for at, stop in enumerate(ways[name]) if not (at and stop.release.yanked))
        return ((bad, good, _with(load, {name: good.release.version})) for bad, good in itertools.pairwise(usable))

    for name in ways:
        for bad, good, side in held_back(name):
            if any(axes.conflicts(side.versions.packages)):  # most do not even install, which is quick to see
                continue
            if (word := answerer.answer(workload, save, side, answer.move, model).word) in RESUMES:
                return Limit(name, bad.release.version, good.release.version, word)
    for name in (name for name in answer.blamed if name in ways):
        for bad, good, side in held_back(name):
            if name not in answerer.blamed(workload, save, side, answer.move):
                return Limit(name, bad.release.version, good.release.version, None)
    return None


def newest_releases(
    answerer: Answerer, questions: Sequence[Question], workloads: Sequence[str], model: Architecture | None
) -> tuple[list[Reach], dict[str, list[Reach]]]:
    """Return how far each library can go for all the workloads that can resume at all, and for each by itself."""
    within = {a.workload: q for a, q in answerer.answer_all(questions, workloads, model).items() if not a.is_absent}
    each = {name: list(reaches(answerer, [name], q.save, q.move, model)) for name, q in within.items()}
    together: list[Reach] = []
    for question in questions:
        names = [name for name, found in each.items() if found and within[name] is question]
        together += reaches(answerer, names, question.save, question.move, model)
    return together, each


def reaches(
    answerer: Answerer, workloads: Sequence[str], side: StackSide, move: Move, model: Architecture | None = None
) -> Iterator[Reach]:
    """Yield the newest release of each library with which all these workloads resume what this side saved."""
    axes, save = answerer.axes(side.framework), answerer.completed(side)
    rests_on = {name: catalog().workloads[name].rests_on(side.framework) for name in workloads}
    names = list(dict.fromkeys(itertools.chain(*rests_on.values())))
    saved = {name: version for name in names if (version := save.version_of(name))}

    def ways_to(stop: Stop) -> Iterator[Versions]:
        """The others stay, or else move as little as they did on the axis, or else to the release's day."""
        own = {stop.library: stop.release.version}
        yield own
        for beside in (stop.versions, axes.as_of_their_day(own)):
            offered = ((name, beside.packages.get(name, saved[name])) for name in saved)
            yield {
                name: version for name, version in offered if parse_version(version) > parse_version(saved[name])
            } | own

    def worst_answer(moved: Versions) -> Answer:
        concerned = (name for name in workloads if moved.keys() & set(rests_on[name]))
        found = []
        for name in concerned:
            found.append(answerer.answer(name, save, _with(save, moved), move, model))
            if found[-1].word not in RESUMES:
                return found[-1]
        return max(found, key=lambda answer: answer.word == "care")

    for name, version in saved.items():
        start, stopped_by = axes.stop(name, version), None
        for stop in between(axes.stops[name], axes.stops[name][-1], start) if start else ():
            if stop.release.yanked and stop is not start:
                continue
            tried = []
            for moved in ways_to(stop):
                tried.append(answer := worst_answer(moved))
                if not (answer.conflict or answer.word == "unknown"):
                    break
            if answer.word in RESUMES:
                others = {other: each for other, each in moved.items() if other != name}
                stack = ",".join(as_pins({**saved, **moved}))
                yield Reach(name, version, stop.release.version, answer.word, others, stack, stopped_by)
                break
            stopped_by = tried[-1]


def _with(side: StackSide, versions: Versions) -> StackSide:
    packages = side.versions.packages | dict(versions)
    return replace(side, versions=side.versions.model_copy(update={"packages": packages}))
