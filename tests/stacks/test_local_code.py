"""An environment runs the code that its requirements point at today."""

import pytest

PROJECT = """
[project]
name = "own"
version = "1"
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


@pytest.fixture
def checkout(cli, write, tmp_path):
    def verdict(name, requirement, number):
        write(f"{name}/proj/pyproject.toml", PROJECT)
        write(f"{name}/proj/own/__init__.py", f"N = {number}")
        stack = write(f"{name}/requirements.txt", requirement)
        file = write("gate/s.py", f"import own\nsave, load = (lambda _: {number}), (lambda _: own.N)")
        run = ("run", "--save", stack, "--load", stack, "--scenario", file, "--no-explain")
        return cli(*run, CKPT_COMPAT_CACHE=str(tmp_path / "cache")).verdicts

    return verdict


def test_two_checkouts_do_not_share_an_environment(checkout):
    assert [checkout("first", "-e ./proj", 1), checkout("second", "-e ./proj", 2)] == [["pass"]] * 2


def test_a_project_that_is_installed_as_a_copy_follows_its_code(checkout):
    assert [checkout("first", "./proj", 1), checkout("first", "./proj", 2)] == [["pass"]] * 2
