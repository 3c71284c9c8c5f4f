"""Word what `ask --newest` finds, as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compat.answers.limits import Reach
from compat.answers.question import StackSide
from compat.model.wording import join_with_and
from compat.report.ask import wrap
from compat.report.words import LABELS, answer_sentence
from compat.subjects.workloads import catalog

ByWorkload = Mapping[str, Sequence[Reach]]


def newest_as_json(together: Sequence[Reach], by_workload: ByWorkload) -> dict[str, Any]:
    def entry(reach: Reach) -> dict[str, Any]:
        stopped_by = reach.stopped_by and reach.stopped_by.findings
        return {
            "saved_with": reach.saved_with,
            "release": reach.release,
            "answer": reach.word,
            "with": reach.moving,
            "stack": reach.stack,
            "stopped_by": stopped_by,
        }

    return {
        "newest": {reach.library: reach.release for reach in together},
        "workloads": {name: {each.library: entry(each) for each in found} for name, found in by_workload.items()},
    }


def newest_as_lines(sides: Sequence[StackSide], by_workload: ByWorkload) -> Iterator[str]:
    titles = join_with_and(side.title for side in sides)
    yield f"Saved with {titles}. Each library can go this far by itself, and the run still resumes:"
    for name, found in by_workload.items():
        yield f"\n{catalog().workloads[name].title} [{name}]"
        if not found:
            yield "  No measured release resumes it. Ask with the same stack as --load to see why."
        for reach in found:
            moving = join_with_and(f"{other} {version}" for other, version in reach.moving.items())
            how_far = (
                f"stays at {reach.release}"
                if reach.release == reach.saved_with
                else f"{reach.saved_with} to {reach.release}"
            )
            yield f"  {LABELS[reach.word]:11}{reach.library} {how_far}{f', together with {moving}' if moving else ''}"
            if stopped := reach.stopped_by:
                findings = "".join(f" [{each}]" for each in stopped.findings)
                yield from wrap(f"With the next release: {answer_sentence(stopped)}{findings}", indent=13)
    yield "\nTo move several at once, ask with --load, as in: --load jax==0.6.2,flax==0.10.7"
