"""Time every architecture within one stack, and count those that get a verdict. The stack is torch2.16 by default."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compat.answers.models import census_of
from compat.model.measurements import read_measurements
from compat.report.words import census_sentence
from compat.subjects.registries import workloads_with_models


def main(stack="torch2.16"):
    command = [sys.executable, "-m", "compat", "run", "--save", stack, "--load", stack]
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([*command, "--model", "gpt2", "--out", out], capture_output=True, check=True)  # builds the stack
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        status = subprocess.run([*command, "--model", "all", "--out", out], stdout=subprocess.DEVNULL).returncode
        seconds, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        run = read_measurements(Path(out)).run
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{stack}: {seconds:.0f} s, {cpu:.0f} s of CPU, status {status}")
    for workload in workloads_with_models():
        measured = {table.model: table.at(0, 0) for table in run.tables if table.model and table.workload == workload}
        print(f"{workload}, {len(measured)} classes: {census_sentence(census_of(measured))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
