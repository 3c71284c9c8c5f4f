"""Time the same cases with a fresh process for each step, with this project, and with the libraries' calls alone.

Each way keeps every core busy. The floor times only the calls to save and load: its ranks are up, its trees are
built, and nothing is compared.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil

from compat.engine.evaluate import Evaluator
from compat.model.history import ACTIONS
from compat.model.topology import processes
from compat.model.verdicts import COMPARED
from compat.processes.group import Server
from compat.processes.pool import Pool, Work, cores, default_jobs
from compat.stacks.catalog import named_stacks
from compat.stacks.environments import prepare
from compat.subjects.subject import Trial
from compat.subjects.trees.generate import generate
from compat.subjects.trees.hazards import JAX_TOPOLOGIES, TORCH_TOPOLOGIES
from compat.subjects.trees.subject import TreeSubject
from compat.worker.messages import CallJob, ScenarioCall

RATIOS = (
    "{:.1f} a second, {:.1f} times as fast as fresh processes, {:.2f} times as long as the floor, "
    "{:.2f} times as long as the floor and the imports"
)
PAIRS = {"jax": (("0.6", "0.11"), JAX_TOPOLOGIES), "torch": (("torch2.6", "torch2.13"), TORCH_TOPOLOGIES)}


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
        peaks = Peaks(pool.quick_scratch)
        if watch:
            peaks.start()
        trials = (Trial(case, *environments) for case in cases)
        verdicts = {trial.subject: outcome.verdict for trial, outcome in Evaluator(pool, environments).evaluate(trials)}
        peaks.done.set()
    return time.monotonic() - started, verdicts, peaks


def imports(case, environments):
    """Time the imports of both stacks at once, which the floor leaves out."""
    started = time.monotonic()
    with Pool(120, 2) as pool, ThreadPoolExecutor(2) as executor:
        keys = map(Evaluator(pool, environments).key, case.history(*environments).steps, itertools.count())
        list(executor.map(pool.warm_up, keys))
        return time.monotonic() - started


def fresh(cases, environments):
    """Every rank of every step is a new interpreter, which imports only what its step needs."""

    def one(case):
        with Pool(120, 1) as pool:
            return Evaluator(pool, environments).outcome(Trial(case, *environments)).verdict

    started = time.monotonic()
    with (
        mock.patch.dict(os.environ, CKPT_COMPAT_NO_FORK="1"),
        mock.patch.object(Server, "preload", return_value={"status": "ok"}),
        ThreadPoolExecutor(cores()) as executor,
    ):
        verdicts = dict(zip(cases, executor.map(one, cases), strict=True))
    return time.monotonic() - started, verdicts


def hot_loop(calls, gate, directory, groups):
    call = ScenarioCall(
        kind="scenario",
        action="save",
        module=str(Path(__file__).with_name("hot_loop.py")),
        requires=[],
        import_path=[],
        parameters={"jobs": calls, "gate": str(gate), "groups": groups},
        matrix="",
    )
    job = CallJob(do="call", call=call, directory=str(directory), spill=str(gate), record_format=2, hold=False, step=0)
    return Work([job], lambda: directory.mkdir(parents=True, exist_ok=True))


def trees(framework, count, several):
    topologies = [topology for topology in PAIRS[framework][1] if (processes(topology) > 1) == several]
    return list(map(TreeSubject, generate((framework, framework), count, 0, topologies, topologies)))


def floor(cases, environments):
    """The clock runs only while warm groups, one for each job, are in their loops of library calls.

    Beside its `seconds`, it gives the CPU seconds that the first ranks spent on those `calls` and on `building` trees.
    """
    spent, jobs = Counter(), default_jobs()
    with Pool(3600, jobs) as pool, ThreadPoolExecutor(jobs) as executor:
        for position, action in enumerate(ACTIONS):
            by_key = defaultdict(list)
            for case in cases:
                key = Evaluator(pool, environments).key(case.history(*environments).steps[position], position)
                by_key[key].append((case.calls[action], str(pool.quick_scratch / case.id)))
            for key, work in by_key.items():
                parts = [part for n in range(jobs) if (part := work[n::jobs])]
                gate = pool.scratch / f"gate-{action}-{key.topology}"
                loops = [hot_loop(part, gate, gate / f"own-{n}", len(parts)) for n, part in enumerate(parts)]
                replies = [reply for [reply] in executor.map(pool.run, itertools.repeat(key), loops)]
                assert all(reply.status == "ok" for reply in replies), replies
                for note in (json.loads(reply.ranks[0]["note"]) for reply in replies):
                    # The mean, as if the work had been shared out perfectly.
                    spent.update(note | {"seconds": note["seconds"] / len(replies)})
                shutil.rmtree(gate)
    return spent


def compare(title, cases, sample, rounds, environments):
    """The three methods take turns, so that a machine whose speed drifts slows each of them alike."""
    print(f"{len(cases)} {title} cases")
    sampled, measured = random.Random(0).sample(cases, sample * rounds), []
    for number in range(rounds):
        seconds, verdicts, _ = ours(cases, environments)
        # A step that fails on some ranks only would leave a hot loop waiting for ever.
        looped = cases if title == "single-process" else [case for case in cases if verdicts[case] in COMPARED]
        floor_seconds = floor(looped, environments)["seconds"]
        same_seconds = seconds if len(looped) == len(cases) else ours(looped, environments)[0]
        fresh_seconds, fresh_verdicts = fresh(sampled[number::rounds], environments)
        rate = len(cases) / seconds
        floors = floor_seconds, floor_seconds + imports(cases[0], environments)
        measured.append((rate, rate * fresh_seconds / sample, *(same_seconds / each for each in floors)))
        agreeing = sum(verdicts[case] == verdict for case, verdict in fresh_verdicts.items())
        print(f"  round {number + 1}: {RATIOS.format(*measured[-1])}; same verdict when fresh: {agreeing} of {sample}")
    print(f"  median: {RATIOS.format(*map(statistics.median, zip(*measured, strict=True)))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--scale", action="store_true", help="instead, run ten times the cases, for time, memory and disk"
    )
    parser.add_argument("--framework", choices=PAIRS, action="append", help="by default, both")
    options = parser.parse_args()
    times = []
    for _ in range(5):
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "compat", "--help"], stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - started)
    print(f"{cores()} cores. --help: {sorted(times)[2]:.2f} s")
    for framework in options.framework or PAIRS:
        environments = {name: prepare(named_stacks()[name], print) for name in PAIRS[framework][0]}
        print(" to ".join(environments))
        single = trees(framework, options.cases, several=False)
        if options.scale:
            for cases in (single, trees(framework, 10 * options.cases, several=False)):
                seconds, _, peaks = ours(cases, environments, watch=True)
                sizes = f"memory {peaks.memory >> 20} MiB, disk {peaks.disk >> 20} MiB"
                print(f"{len(cases)} cases: {seconds:.1f} s, {sizes}")
        else:
            compare("single-process", single, 16, options.rounds, environments)
            several = trees(framework, options.cases // 5, several=True)
            compare("multi-process", several, 6, options.rounds, environments)


if __name__ == "__main__":
    main()
