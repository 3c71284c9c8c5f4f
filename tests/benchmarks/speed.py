"""The same cases three ways: a fresh process for each step, this project, and the libraries' own calls in a hot loop.

Each way keeps every core busy. The floor times only the calls to save and load: its ranks are up, its trees are
built, and nothing is compared.
"""

import argparse
import itertools
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from compat.cases.families import JAX_TOPOLOGIES, ONE_PROCESS
from compat.cases.generate import generate
from compat.cases.model import STEPS
from compat.running import steps
from compat.running.evaluate import Evaluator
from compat.running.pool import Pool, cores, default_jobs
from compat.stacks.catalog import named_stacks
from compat.stacks.environments import prepare
from compat.trials import Trial

CELL = ("0.6", "0.11")
MANY_PROCESSES = [topology for topology in JAX_TOPOLOGIES if topology not in ONE_PROCESS]


class Peaks(threading.Thread):
    """Proportional memory of this process and all its workers, and the size of a folder."""

    def __init__(self, folder=None, process=None):
        super().__init__(daemon=True)
        self.folder, self.process = folder, process or psutil.Process()
        self.memory = self.disk = 0
        self.done = threading.Event()

    def run(self):
        while not self.done.wait(2):
            try:
                self.memory = max(
                    self.memory, sum(p.memory_full_info().pss for p in (self.process, *self.process.children(True)))
                )
                used = self.folder and subprocess.run(["du", "-sk", self.folder], capture_output=True).stdout.split()
                self.disk = max(self.disk, 1024 * int(used[0]) if used else 0)
            except psutil.Error:
                continue


def ours(cases, environments, watch=False):
    started = time.monotonic()
    with Pool(120, default_jobs()) as pool:
        peaks = Peaks(pool.scratch)
        if watch:
            peaks.start()
        verdicts = {
            t.subject: o.verdict for t, o in Evaluator(pool, environments).evaluate(Trial(c, *CELL) for c in cases)
        }
        peaks.done.set()
    return time.monotonic() - started, verdicts, peaks


def fresh(cases, environments):
    """A single process is the parent that imports and its one fork. Several ranks each start from nothing."""

    def one(case):
        with Pool(120, 1) as pool:
            return Evaluator(pool, environments).outcome(Trial(case, *CELL)).verdict

    started = time.monotonic()
    with ThreadPoolExecutor(cores()) as executor:
        verdicts = dict(zip(cases, executor.map(one, cases), strict=True))
    return time.monotonic() - started, verdicts


def floor(cases, environments):
    """The clock runs only while warm groups, one for each job, are in their loops of library calls."""
    seconds, jobs = 0, default_jobs()
    with Pool(3600, jobs) as pool, ThreadPoolExecutor(jobs) as executor:
        for step, stack in zip(STEPS, CELL, strict=True):
            by_key = defaultdict(list)
            for case in cases:
                job = steps.job_for(case, step) | {"directory": str(pool.scratch / case.id)}
                by_key[steps.group_key(case, step, environments[stack])].append(job)
            for key, work in by_key.items():
                parts = [part for n in range(jobs) if (part := work[n::jobs])]
                gate = pool.scratch / f"gate-{step}-{key.topology}"
                loops = [
                    {
                        "do": "scenario",
                        "step": "save",
                        "file": str(Path(__file__).with_name("hot_loop.py")),
                        "requires": [],
                        "parameters": {"jobs": part, "gate": str(gate), "groups": len(parts)},
                        "directory": str(gate / f"own-{n}"),
                        "spill": str(gate),
                    }
                    for n, part in enumerate(parts)
                ]
                replies = list(executor.map(pool.run, itertools.repeat(key), loops))
                assert all(reply.status == "ok" for reply in replies), replies
                # The mean, as if the work had been shared out perfectly.
                seconds += sum(float(reply.ranks[0]["note"]) for reply in replies) / len(replies)
                shutil.rmtree(gate)
    return seconds


def compare(title, cases, sample, environments):
    seconds, verdicts, _ = ours(cases, environments)
    fresh_seconds, fresh_verdicts = fresh(random.Random(0).sample(cases, sample), environments)
    # A step that fails on some ranks only would leave a hot loop waiting for ever.
    looped = cases if title == "single-process" else [c for c in cases if verdicts[c] in ("pass", "changed", "corrupt")]
    floor_seconds = floor(looped, environments)
    same_seconds = seconds if len(looped) == len(cases) else ours(looped, environments)[0]
    rate, fresh_rate = len(cases) / seconds, sample / fresh_seconds
    print(f"{title}: {len(cases)} cases in {seconds:.1f} s, {rate:.1f} a second")
    print(f"  fresh processes: {fresh_rate:.2f} a second over {sample}; we are {rate / fresh_rate:.1f} times as fast")
    print(f"  floor: {floor_seconds:.1f} s for {len(looped)}; we take {same_seconds / floor_seconds:.2f} times that")
    print(f"  the same verdict when fresh: {sum(verdicts[c] == v for c, v in fresh_verdicts.items())} of {sample}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument(
        "--scale", action="store_true", help="instead, run ten times the cases, for time, memory and disk"
    )
    options = parser.parse_args()
    environments = {name: prepare(named_stacks()[name], print) for name in CELL}
    times = []
    for _ in range(5):
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "compat", "--help"], stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - started)
    print(f"{cores()} cores, {' to '.join(CELL)}. --help: {sorted(times)[2]:.2f} s")
    single = generate(("jax", "jax"), options.cases, 0, ONE_PROCESS, ONE_PROCESS)
    if options.scale:
        for cases in (single, generate(("jax", "jax"), 10 * options.cases, 0, ONE_PROCESS, ONE_PROCESS)):
            seconds, _, peaks = ours(cases, environments, watch=True)
            print(f"{len(cases)} cases: {seconds:.1f} s, memory {peaks.memory >> 20} MiB, disk {peaks.disk >> 20} MiB")
        return
    compare("single-process", single, 16, environments)
    compare(
        "multi-process",
        generate(("jax", "jax"), options.cases // 12, 0, MANY_PROCESSES, MANY_PROCESSES),
        6,
        environments,
    )


if __name__ == "__main__":
    main()
