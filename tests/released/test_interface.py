"""All that a release offered is still there."""

import inspect
import itertools
import json
import subprocess
import sys
from pathlib import Path

import click
import pytest

import compat
from compat.cli import cli as commands
from compat.findings.known import known_findings
from compat.stacks.catalog import named_stacks


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/interface.json")), ids=lambda path: path.parent.name)
def offered(request):
    return json.loads(request.param.read_text())


def test_commands_and_flags(offered):
    for name, flags in offered["commands"].items():
        parameters = commands.commands[name].params
        now = {flag if isinstance(p, click.Option) else p.human_readable_name for p in parameters for flag in p.opts}
        assert set(flags) <= now, name


def test_nox_sessions(offered):
    listing = subprocess.check_output([sys.executable, "-m", "nox", "-l"], cwd=Path(__file__).parents[2], text=True)
    pairs = [f"compat-{save}-to-{load}" for save, load in itertools.product(offered["stacks"], repeat=2)]
    assert {*offered["sessions"], *pairs} <= set(listing.split())


def test_names_of_stacks_and_findings(offered):
    assert set(offered["stacks"]) <= named_stacks().keys()
    assert set(offered["findings"]) <= known_findings().keys()


def test_the_python_api(offered):
    for name, parameters in offered["api"].items():
        assert list(inspect.signature(getattr(compat, name)).parameters)[: len(parameters)] == parameters
    assert all(issubclass(getattr(compat, name), Exception) for name in offered["errors"])
