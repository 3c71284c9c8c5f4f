"""What is published in reports/, read once."""

import functools
import json

from click.testing import CliRunner

from compat.cli.ask import ask as ask_command
from compat.model.locations import PUBLISHED
from compat.model.results import read_results
from compat.model.sweep import sweep_in
from compat.report.drawn import Report


@functools.cache
def published_report():
    return Report(read_results(PUBLISHED), sweep_in(PUBLISHED))


def ask(save, load, on=(), *more):
    """The workloads of `ask --json`, without the time that a new process takes."""
    topologies = [word for pair in zip(("--save-on", "--load-on"), on, strict=False) for word in pair]
    arguments = ["--save", str(save), "--load", str(load), *topologies, *more, "--json"]
    return json.loads(CliRunner().invoke(ask_command, arguments, catch_exceptions=False).stdout)["workloads"]
