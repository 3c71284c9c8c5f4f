"""Run random pairs of a sweep again with `ckpt-compat run`, each release in a new environment, and compare."""

import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from compat.model.measurements import read_measurements
from compat.model.results import read_results


@click.command()
@click.option("--sweep", "folder", type=click.Path(exists=True, path_type=Path), default="reports")
@click.option("--pairs", default=30, show_default=True, help="One in ten is of torch, whose environments are large.")
@click.option("--seed", default=0, show_default=True)
@click.option("--package", "packages", multiple=True, help="Only the pairs of this one.")
def main(folder, pairs, seed, packages):
    sweeps, disagreeing, compared = read_measurements(folder).sweeps, 0, 0
    for package in packages or sweeps:
        sweep, count = sweeps[package], pairs // 10 if package == "torch" else pairs - pairs // 10
        versions = [release.version for release in sweep.releases]
        every = list(itertools.product(versions, repeat=2))
        for save, load in random.Random(seed).sample(every, count):
            measured = rerun(package, sweep, save, load)
            wrong = []
            for table in sweep.tables:
                swept = table.at(versions.index(save), versions.index(load)).parts
                again = measured[table.workload, table.move]
                compared += len(swept)
                if swept != {part: again[part] for part in swept}:
                    wrong.append(f"{table.workload} {table.move}: {swept} in the sweep, {again} now")
            disagreeing += bool(wrong)
            verdicts = sorted({verdict for parts in measured.values() for verdict in list(parts.values())[:2]})
            print(f"{package} {save} to {load}: {'; '.join(wrong) or f'agrees {verdicts}'}", flush=True)
    print(f"{compared} verdicts compared; {disagreeing} pairs disagree")
    sys.exit(bool(disagreeing))


def rerun(package, sweep, save, load):
    arguments = [f"--save={package}=={save}", f"--load={package}=={load}", "--no-explain", "--out=out"]
    for table in sweep.tables:
        arguments += [f"--workload={table.workload}", f"--save-on={table.save_on}", f"--load-on={table.load_on}"]
    # An extra that is there anyway keeps out the libraries of the other workloads, which take long to install.
    arguments.append("--with=numpy")
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"CKPT_COMPAT_CACHE": folder}
        command = [sys.executable, "-m", "compat", "run", *arguments]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)
        results = read_results(Path(folder, "out")).results
    return {(result.workload, result.move): result.parts for result in results}


if __name__ == "__main__":
    main()
