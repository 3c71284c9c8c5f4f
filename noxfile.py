"""Define the sessions. `nox` runs lint and tests, and `nox -l` lists the rest."""

import itertools
import tomllib
from pathlib import Path

import nox

ROOT = Path(__file__).parent
STACKS = tomllib.loads((ROOT / "matrix/stacks/stacks.toml").read_text())["stacks"]
# The tests start the command hundreds of times. Without bytecode, each start would compile every import again.
CACHE_BYTECODE = {"PYTHONDONTWRITEBYTECODE": None}

nox.needs_version = ">=2025.5"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "tests"]


def compat(session: nox.Session, *arguments: str) -> None:
    session.install("-e", ".")
    session.run("ckpt-compat", *arguments, *session.posargs)


def add_pair(save: str, load: str) -> None:
    def pair(session: nox.Session) -> None:
        compat(session, "run", "--save", save, "--load", load)

    pair.__doc__ = f"Save with {save} and load with {load}."
    nox.session(name=f"compat-{save}-to-{load}")(pair)


for save, load in itertools.product(STACKS, repeat=2):
    add_pair(save, load)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and check the source's types and the order of its packages."""
    session.install("-e", ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    # A workload may import any library, and none of them is installed here.
    session.run("mypy", "--ignore-missing-imports", "matrix")
    session.run("lint-imports", "--no-cache")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the project's own tests, with the stacks 0.6, 0.11 and torch2.13."""
    session.install("-e", ".[test]")
    # Three on two cores, since some tests wait for a download or a timeout.
    session.run("pytest", "--numprocesses=3", "--dist=loadfile", *session.posargs, env=CACHE_BYTECODE)


@nox.session
def quick(session: nox.Session) -> None:
    """Run the tests that build no stack, in under a minute."""
    session.install("-e", ".[test]")
    # With empty caches and no network, a test that needs a stack fails at once instead of slowing the session.
    no_stacks = {"CKPT_COMPAT_CACHE": str(ROOT / session.create_tmp()), "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    arguments = "-m", "not costly and not slow", "--numprocesses=2", *session.posargs
    session.run("pytest", *arguments, env=no_stacks | CACHE_BYTECODE)


@nox.session
def publishing(session: nox.Session) -> None:
    """Check that the files in reports/ are complete, and agree with each other, with matrix/ and with the docs."""
    session.install("-e", ".[test]")
    session.run("pytest", "tests/publishing", *session.posargs)


@nox.session
def grid(session: nox.Session) -> None:
    """Run the whole grid, as it is published."""
    compat(session, "run", "--examples", "100", "--examples-across", "40")


@nox.session
def faults(session: nox.Session) -> None:
    """Try kills, full disks and damage for each workload on its oldest and its newest stack."""
    compat(session, "run", "--fault", "kill", "--fault", "damage", "--out", "reports/faults")


@nox.session
def trainers(session: nox.Session) -> None:
    """Rehearse the third-party trainers of matrix/trainers/. Give `-- --newest` for their newest releases."""
    compat(session, "trainers")


@nox.session
def releases(session: nox.Session) -> None:
    """Measure every release of every library that a workload rests on. Give `-- --out reports` to publish it."""
    compat(session, "releases")


@nox.session(name="releases-check")
def releases_check(session: nox.Session) -> None:
    """Answer sixty random questions that move several libraries, and then run each in new environments."""
    session.install("-e", ".")
    session.run("python", "-m", "tests.benchmarks.fresh_answers", *session.posargs)


@nox.session
def reproduce(session: nox.Session) -> None:
    """Run the download of every finding, as the published page hands it out."""
    compat(session, "reproduce", "reports", "--downloads")


@nox.session(name="bug-reports")
def bug_reports(session: nox.Session) -> None:
    """Run the scripts of library bugs that have no upstream report, and write their report.md. Give `-- ID` for one."""
    session.install("-e", ".")
    session.run("python", "-m", "tests.findings.bug_reports", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the speed of a run, or give `-- NAME` for another benchmark of docs/figures.md."""
    session.install("-e", ".[test]")
    name, *arguments = (
        session.posargs if session.posargs and session.posargs[0].isalpha() else ["speed", *session.posargs]
    )
    session.run("python", "-m", f"tests.benchmarks.{name}", *arguments)


@nox.session(name="real-model")
def real_model(session: nox.Session) -> None:
    """Pass distilgpt2 through Orbax 0.6, Orbax 0.11 and torch DCP. Give `-- FOLDER` to use a local copy."""
    session.install("-e", ".")
    session.run("python", "-m", "tests.benchmarks.real_model", *session.posargs)


@nox.session(reuse_venv=False)
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session: nox.Session, source: str) -> None:
    """Install from a wheel and from a git URL, and run outside the checkout."""
    session.install("uv")
    session.run("python", "tests/installed.py", source, *session.posargs)
