import contextlib
import json
import shlex
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from compat.engine.evaluate import Evaluator
from compat.processes.pool import Pool
from compat.stacks.catalog import named_stacks
from compat.stacks.environments import prepare
from tests import commands

# This interpreter holds neither JAX nor torch, so its workers start at once.
PLAIN = ("--save", sys.executable, "--load", sys.executable)
COMMAND = commands.COMMAND
ROUND_TRIP = """
def save(directory):
    (directory / "n").write_text("7")
    return {"n": 7}

def load(directory):
    return {"n": int((directory / "n").read_text())}
"""
# These fixtures build stacks, or start the command or a browser. `nox -s quick` leaves out the tests that take one.
COSTLY = {"environments", "main_job", "cli", "searched", "sweep", "public", "tab"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if COSTLY.intersection(item.fixturenames):
            item.add_marker(pytest.mark.costly)


@dataclass
class Done:
    status: int
    output: str
    stdout: str
    out: Path

    @property
    def data(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def results(self):
        return self.data["results"]

    @property
    def verdicts(self):
        return [result["verdict"] for result in self.results]


def run_command(folder, *arguments, **variables):
    status, stdout, stderr = commands.run(folder, list(map(str, arguments)), variables)
    assert "Traceback (most" not in stderr, stderr
    return Done(status, stdout + stderr, stdout, Path(folder, "reports/local"))


@pytest.fixture
def cli(tmp_path):
    return lambda *arguments, **variables: run_command(tmp_path, *arguments, **variables)


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path / name

    return write_file


class Environments(dict):
    def __missing__(self, name):
        self[name] = prepare(named_stacks()[name], print)
        return self[name]


@pytest.fixture(scope="session")
def environments():
    return Environments()


@pytest.fixture(scope="session")
def evaluator(environments):
    with Pool(120, 4) as pool:
        yield Evaluator(pool, environments)


@pytest.fixture(scope="session")
def main_job(tmp_path_factory):
    """Run the main job, with fewer of the generated setups, which take long to compile."""
    return run_command(tmp_path_factory.mktemp("main"), "run", "--save", "0.6", "--load", "0.11", "--setups", 6)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@pytest.fixture
def python_with(write):
    """Another stack: this interpreter, with variables of its own."""

    def make(name, **variables):
        settings = shlex.join(f"{key}={value}" for key, value in {"SIDE": name, **variables}.items())
        file = write(f"{name}/bin/python", f'#!/bin/sh\nexec env {settings} "{sys.executable}" "$@"\n')
        file.chmod(0o755)
        return file

    return make
