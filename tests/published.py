"""Read what is published in reports/, and ask questions of it."""

import functools
import json
from typing import NamedTuple

from click.testing import CliRunner

from compat.cli.measurements import ask as ask_command
from compat.model.files import PUBLISHED
from compat.model.measurements import read_measurements
from compat.model.results import read_results
from compat.report.contents import Report


@functools.cache
def published_report():
    return Report(read_results(PUBLISHED), read_measurements(PUBLISHED))


class Asked(NamedTuple):
    status: int
    text: str  # on one line


def asked(save, load, *more):
    """Run `ask` without the time that a new process takes."""
    arguments = ["--save", str(save), "--load", str(load), *more]
    done = CliRunner().invoke(ask_command, arguments, catch_exceptions=False, standalone_mode=False)
    return Asked(done.return_value, " ".join(done.stdout.split()))


def ask(save, load, on=(), *more):
    """Return the workloads of `ask --json`."""
    topologies = [word for pair in zip(("--save-on", "--load-on"), on, strict=False) for word in pair]
    return json.loads(asked(save, load, *topologies, *more, "--json").text)["workloads"]


def only_published(answers):
    """Leave out the answers of workloads that were added after the last published run."""
    measured = {table.workload for table in read_measurements(PUBLISHED).run.tables}
    return {name: answer for name, answer in answers.items() if name in measured}
