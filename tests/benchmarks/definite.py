"""Count how many random pairs of releases get yes, with care or no, for each workload and move."""

import random
import sys
from collections import Counter
from pathlib import Path

import click

from compat.answers.answerer import answerer_in
from compat.model.files import PUBLISHED
from compat.model.runtimes import RUNTIMES
from compat.subjects.workloads import catalog

MOVES = ("same", "fewer", "more")
PAIRS, LEAST_SHARE = 400, 0.95


def words_for(answerer, workload, framework, seed=0):
    """Return the count of each answer by move. A pair is two releases of one library that the workload rests on."""
    draw, stops = random.Random(seed), answerer.axes(framework).stops

    def side(name, stop):
        return answerer.known.of_releases({name: stop.release.version}, framework)

    def has_the_workload(each):
        return not answerer.answer(workload, each, each, "same").is_absent

    sides = {
        name: list(filter(has_the_workload, (side(name, stop) for stop in stops[name] if is_swept_in_full(stop))))
        for name in catalog().workloads[workload].rests_on(framework)
        if name in stops
    }
    pairs = [draw.choices(sides[draw.choice(list(sides))], k=2) for _ in range(PAIRS)]
    return {move: Counter(answerer.answer(workload, *pair, move).word for pair in pairs) for move in MOVES}


def is_swept_in_full(stop):
    """An earlier release of another library is there only because it was still the newest when 2024 began."""
    return stop.release.day >= "2024" or stop.library == RUNTIMES["jax"].lead_package


def all_words(answerer, seed=0):
    kinds = ((name, each) for each in RUNTIMES for name in catalog().workloads_between(each, each))
    return {kind: words_for(answerer, *kind, seed) for kind in kinds}


def share_of(words):
    return 1 - words["unknown"] / PAIRS


@click.command()
@click.option("--results", type=click.Path(exists=True, path_type=Path), default=PUBLISHED)
@click.option("--seed", default=0, show_default=True)
def main(results, seed):
    found = all_words(answerer_in(results), seed)
    print("| Workload | Same devices | Fewer | More | Yes, with care and no on the same devices |\n" + "|---" * 5 + "|")
    for (name, framework), by_move in found.items():
        shares = " | ".join(f"{share_of(words):.1%}" for words in by_move.values())
        counts = ", ".join(str(by_move["same"][word]) for word in ("yes", "care", "no"))
        has_two = sum(name == each for each, _ in found) > 1
        print(f"| `{name}`{f' on {framework}' * has_two} | {shares} | {counts} |")
    sys.exit(any(share_of(words) < LEAST_SHARE for by_move in found.values() for words in by_move.values()))


if __name__ == "__main__":
    main()
