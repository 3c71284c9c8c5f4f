"""Test doctor and bisect on real releases."""

import sys

import pytest

from compat.judge.errors import failure_outcome
from compat.model.errors import UsageError
from compat.model.verdicts import Outcome
from compat.stacks.catalog import Stack
from compat.stacks.releases import release_of, release_stack
from compat.stacks.uv import versions_of
from compat.workflows.bisect import candidates, first_change
from compat.workflows.doctor import examine
from compat.workflows.responsible import ResolvedStack, responsible_packages
from tests.conftest import slow

HAS_IT = (
    "import six\ndef save(directory):\n    return True\ndef load(directory):\n    return hasattr(six, 'ensure_str')"
)


def test_doctor_passes_a_working_stack(cli):
    done = cli("doctor", "0.6")
    assert (done.status, done.output.count(" ok\n")) == (0, 6), done.output


def test_doctor_says_which_of_two_conflicting_pins_to_move(cli, write):
    done = cli("doctor", write("pins.txt", "python-dateutil==2.8.2\nsix==1.4.1"), "--write", "works.txt")
    assert done.status == 1
    assert "resolve  FAILED" in done.output
    assert "# move six==1.4.1 to six==1.16.0" in done.stdout
    assert cli("doctor", "works.txt").status == 0


@pytest.mark.costly
@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import numpy; numpy.trapz2", "trapz2"),
        ("import time; time.sleep(99)", "Hang"),
        ("import os; os.abort()", "Death"),
    ],
)
def test_an_import_that_raises_hangs_or_dies_is_the_stacks_fault(write, tmp_path, source, error):
    write("site/jax/__init__.py", source)
    write("site/jax-0.dist-info/METADATA", "Name: jax\nVersion: 0")
    python = write("python", f'#!/bin/sh\nPYTHONPATH="{tmp_path}/site" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    found = examine(Stack(label="own", interpreter=python), timeout=4)
    assert (found.failed, error in found.error) == ("import", True), found


@pytest.mark.parametrize("ends", [("1.10.0", "1.16.0"), slow(("1.16.0", "1.10.0"))])
def test_bisect_names_the_release_and_leaves_no_environment(cli, write, tmp_path, ends):
    done = cli("bisect", "six", *ends, "--scenario", write("s.py", HAS_IT), CKPT_COMPAT_CACHE=str(tmp_path / "cache"))
    assert (done.status, done.stdout.splitlines()[-1]) == (0, "first changed: six 1.12.0"), done.output
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.parametrize(
    "load",
    [
        "raise OSError('new') if V >= 14 else ValueError('old')",
        "return V < 12 or [][0] if V < 14 else {}['new']",
        "return V < 12 or V < 14 and 1 / 0",
    ],
    ids=["one verdict at both ends", "another error on the way", "an error that hides a wrong value"],
)
@pytest.mark.slow
def test_bisect_follows_the_symptom(cli, write, load):
    source = (
        f"import six\nV = int(six.__version__.split('.')[1])\ndef save(d):\n    return True\ndef load(d):\n    {load}"
    )
    done = cli("bisect", "six", "1.11.0", "1.15.0", "--scenario", write("s.py", source))
    assert (done.status, done.stdout.splitlines()[-1]) == (0, "first changed: six 1.14.0"), done.output


@pytest.mark.slow
def test_bisect_names_the_companion_that_is_responsible(cli, write):
    done = cli("bisect", "python-dateutil", "2.7.5", "2.8.0", "--scenario", write("s.py", HAS_IT))
    assert done.stdout.splitlines()[-2:] == ["responsible: six 1.12.0", "first changed: python-dateutil 2.8.0"]


@pytest.mark.parametrize(
    ("is_changed", "blamed"),
    [
        (lambda v: v["orbax-checkpoint"] == "0.7.0", {"orbax-checkpoint": "0.7.0"}),
        (lambda v: v["jax"] == "0.4.34", {"jax": "0.4.34", "jaxlib": "0.4.34"}),
        (
            lambda v: v["jax"] == "0.4.34" and v["numpy"] == "2.1.2",
            {"numpy": "2.1.2", "jax": "0.4.34", "jaxlib": "0.4.34"},
        ),
    ],
    ids=["itself", "a companion with its twin", "only together"],
)
@pytest.mark.slow
def test_packages_are_moved_one_at_a_time_as_far_as_they_admit(is_changed, blamed):
    stacks = [release_stack("orbax-checkpoint", release_of("orbax-checkpoint", v)) for v in ("0.6.4", "0.7.0")]
    before, after = (ResolvedStack(stack, versions_of(stack)) for stack in stacks)
    found = responsible_packages(
        "orbax-checkpoint", before, after, lambda s: is_changed(dict(p.split("==") for p in s.pins))
    )
    assert found == blamed


@pytest.mark.costly
@pytest.mark.parametrize(
    ("is_changed", "blamed"),
    [
        (lambda v: v["pluggy"] >= "1.4", {"pluggy": "1.4.0"}),
        (lambda v: None if v["pluggy"] == "1.4.0" else v["pluggy"] >= "1.4", {"pluggy": "1.4.0 to 1.5.0"}),
        (lambda v: None, {"pytest": "8.2.0", "packaging": "24.0", "pluggy": "1.5.0"}),
    ],
    ids=["dragged along", "a release that cannot be tried", "nothing can be tried"],
)
def test_no_package_is_named_or_cleared_without_a_trial(is_changed, blamed):
    stacks = [release_stack("pytest", release_of("pytest", v), "3.11") for v in ("7.4.4", "8.2.0")]
    before, after = (ResolvedStack(stack, versions_of(stack)) for stack in stacks)
    assert (
        responsible_packages("pytest", before, after, lambda s: is_changed(dict(p.split("==") for p in s.pins)))
        == blamed
    )


def test_bisect_never_names_a_release_that_is_merely_unsupported(cli, write):
    file = write("s.py", f"REQUIRES = ['six.ensure_str']\n{HAS_IT}")
    done = cli("bisect", "six", "1.11.0", "1.13.0", "--scenario", file)
    assert (done.status, "first changed" in done.output) == (2, False)
    assert "1.11.0 cannot be an end" in done.output


def test_bisect_can_move_one_side_only(cli, write):
    done = cli("bisect", "six", "1.11.0", "1.12.0", "--scenario", write("s.py", HAS_IT), "--move", "save")
    assert (done.status, done.stdout.splitlines()[-1][:9]) == (1, "no change")


def test_yanked_and_broken_releases_are_passed_over():
    said = []
    ordered = candidates("requests", "2.31.0", "2.32.3", said.append)
    assert [str(release.version) for release in ordered] == ["2.31.0", "2.32.2", "2.32.3"]
    assert "2.32.0: skipped, because it was yanked" in said[0]
    outcomes = [Outcome("pass"), Outcome("broken-stack"), failure_outcome("load-error", "OSError: no")]
    change = first_change(ordered, ordered[2], dict(zip(ordered, outcomes, strict=True)).get)
    assert (change.after, change.skipped) == (ordered[2], [ordered[1]])
    with pytest.raises(UsageError, match="has no release"):
        candidates("requests", "2.31.0", "2.31.77", said.append)
