"""Draw questions that move several libraries, answer them, and then run each in environments made for it."""

import datetime
import itertools
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from compat.answers.answer import STORED, part_words
from compat.answers.answerer import answerer_in
from compat.answers.question import Question
from compat.model.files import PUBLISHED
from compat.model.runtimes import RUNTIMES
from compat.planning.config import Config
from compat.report.terminal import Progress
from compat.stacks.uv import prune
from compat.subjects.workloads import catalog
from compat.worker.bytecode import SHARED
from compat.workflows.measuring import run_question

FIRST_DAY = datetime.date(2024, 1, 1)
LONGEST_LAG = 120  # days by which a lock file's library may be behind the others
MOST_TOO_CAUTIOUS = 2
LEAST_FREE_BYTES = 20e9


@click.command()
@click.option("--results", type=click.Path(exists=True, path_type=Path), default=PUBLISHED)
@click.option("--questions", "count", default=60, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--framework", "frameworks", multiple=True, default=list(RUNTIMES))
@click.option("--cache", type=click.Path(path_type=Path), help="For the environments, which are deleted as it goes.")
def main(results, count, seed, frameworks, cache):
    answerer, tally = answerer_in(results), Counter()
    drawn = list(itertools.islice(draw_questions(answerer, frameworks, random.Random(seed)), count))
    with tempfile.TemporaryDirectory() as temporary:
        cache = cache or Path(temporary)
        os.environ |= {"CKPT_COMPAT_CACHE": str(cache), "UV_CACHE_DIR": str(cache / "uv")}
        (cache / "envs" / SHARED).mkdir(parents=True, exist_ok=True)
        for question, answer in drawn:
            ran = run_afresh(question, answer.workload, cache)
            tally[outcome := compare(answer, ran)] += 1
            said = " ".join(word for _, word in answer.parts)
            stacks = f"--save {question.save.reference} --load {question.load.reference}"
            print(f"{outcome}: {answer.workload} {answer.move} {stacks}: {answer.word} ({said}), and ran as", end=" ")
            print(
                f"{' '.join(ran.parts.values())} {' '.join(ran.findings)} {ran.detail[:300] * (outcome != 'right')}",
                flush=True,
            )
    print(f"{count} questions: {dict(tally)}. The answers were {dict(Counter(answer.word for _, answer in drawn))}")
    sys.exit(bool(tally["false yes"] or tally["not run"] or tally["too cautious"] > MOST_TOO_CAUTIOUS))


def draw_questions(answerer, frameworks, draw):
    """Take the swept workloads and the moves in turn. A side has a day, and each library lags behind it by chance."""
    kinds = [(name, each) for each in frameworks for name in catalog().workloads_between(each, each)]
    swept = {each: answerer.axes(each).stops.keys() for each in frameworks}
    kinds = [(name, each) for name, each in kinds if set(catalog().workloads[name].rests_on(each)) <= swept[each]]
    draw.shuffle(kinds)
    for number, (workload, framework) in enumerate(itertools.cycle(kinds)):
        moves = catalog().moves[f"{framework}-{framework}"]
        move = ("same", "fewer", "more")[(number + number // len(kinds)) % 3]
        while True:
            save, load = (draw_side(answerer, workload, framework, draw) for _ in "sl")
            moved = [name for name in save.pins if save.pins[name] != load.pins[name]]
            answer = answerer.answer(workload, save, load, move)
            if len(moved) >= min(2, len(save.pins)) and not answer.is_absent:
                yield Question(save, load, moves[move]), answer
                break


def draw_side(answerer, workload, framework, draw):
    stops, pins = answerer.axes(framework).stops, {}
    last = datetime.date.fromisoformat(stops[framework][0].batch.date[:10])
    day = FIRST_DAY + datetime.timedelta(draw.randrange((last - FIRST_DAY).days))
    for name in catalog().workloads[workload].rests_on(framework):
        lagging = str(max(FIRST_DAY, day - datetime.timedelta(draw.randrange(LONGEST_LAG))))
        pins[name] = [s.release.version for s in stops[name] if s.release.day <= lagging and not s.release.yanked][-1]
    side = answerer.known.of_releases(pins, framework)
    # A lock file never holds releases that rule each other out.
    return draw_side(answerer, workload, framework, draw) if any(answerer.axes(framework).conflicts(pins)) else side


def run_afresh(question, workload, cache):
    results = run_question(question, [workload], None, Config(), QuietProgress())
    for folder in (cache / "envs").iterdir():
        if folder.is_dir() and folder.name != SHARED:
            shutil.rmtree(folder)
    if shutil.disk_usage(cache).free < LEAST_FREE_BYTES:
        prune(cache / "uv")
    return next(each for each in results.results if each.move == question.move)


class QuietProgress(Progress):
    def say(self, text):
        pass

    def track(self, _, items, __):
        return items


def compare(answer, ran):
    """Only our own trainer runs, so what an answer says of a variant is left out."""
    said = dict(answer.parts)
    if ran.verdict == "harness-error":
        return "not run"
    seen = part_words(ran.parts, said)
    is_promised, is_back = ({words[part] for part in STORED if part in said} == {"yes"} for words in (said, seen))
    goes_on = [words.get("continuation", "yes") == "yes" for words in (said, seen)]
    if is_promised and (not is_back or goes_on == [True, False]):
        return "false yes"
    return "too cautious" if is_back and (not is_promised or goes_on == [False, True]) else "right"


if __name__ == "__main__":
    main()
