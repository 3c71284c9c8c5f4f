"""Show where the CPU time of speed.py's single-process cases goes. It counts the whole machine, so run it alone."""

import statistics
import time

import click
import psutil

from compat.stacks.catalog import named_stacks
from compat.stacks.environments import prepare
from tests.benchmarks.speed import PAIRS, floor, imports, ours, trees


def cpu_seconds(function, *arguments):
    """Return the CPU seconds of the whole machine, since ranks come and go, and of this process alone."""
    before, own = psutil.cpu_times(), time.process_time()
    function(*arguments)
    after = psutil.cpu_times()
    return after.user + after.system - before.user - before.system, time.process_time() - own


def parts(cases, environments):
    whole, host = cpu_seconds(ours, cases, environments)
    looped = floor(cases, environments)
    known = {
        "the libraries' calls": looped["calls"],
        "imports": cpu_seconds(imports, cases[0], environments)[0],
        "building the trees": looped["building"],
        "the host": host,
    }
    return {"whole": whole, **known, "the rest": whole - sum(known.values())}


@click.command()
@click.option("--cases", "count", default=1000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(count, rounds):
    for framework, (pair, _) in PAIRS.items():
        environments = {name: prepare(named_stacks()[name], print) for name in pair}
        cases = trees(framework, count, several=False)
        measured = [parts(cases, environments) for _ in range(rounds)]
        print(f"{' to '.join(pair)}, mean CPU seconds of {len(cases)} cases")
        for name in measured[0]:
            seconds = [each[name] for each in measured]
            print(f"  {name}: {statistics.mean(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})")


if __name__ == "__main__":
    main()
