"""A finding's command takes each package from where the run took it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from compat.stacks.commands import python_command
from compat.stacks.environments import prepare
from compat.stacks.references import with_extras
from tests.stacks.indexes import BACKEND, PROJECT_WITH_INDEX, write_wheel
from tests.stacks.test_origins import POETRY, PYLOCK, asked_for_own, installed, slow
from tests.stacks.test_projects import stack_of

FILES = {
    "r.txt": "--index-url URL\nown",
    "extra.txt": "--extra-index-url URL --trusted-host 127.0.0.1\nown",
    "environment.yml": "dependencies: [{pip: ['--index-url URL', own]}]",
    "poetry.lock": POETRY.format('{type = "legacy", url = "URL", reference = "corp"}'),
    "pylock.toml": PYLOCK.format('{name = "own", version = "1.0", index = "URL"}'),
    "p/pyproject.toml": PROJECT_WITH_INDEX.format(url="URL", dependencies=json.dumps(["own", "common"]), more=""),
}


def command_of(stack):
    return python_command(prepare(stack, print).stack, False)


def run(command, module="own", **variables):
    """Return where a module comes from under the command, or else the command's error."""
    variables["PATH"] = f"{Path(find_uv_bin()).parent}:{os.environ['PATH']}"
    command += f" -c 'import {module}; print({module}.ORIGIN)'"
    done = subprocess.run(command, shell=True, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


@pytest.mark.parametrize("name", [name if name in ("r.txt", "poetry.lock") else slow(name) for name in FILES])
def test_a_private_package_comes_from_its_index(write, public, private, name):
    write("uv.toml", f'[[index]]\nurl = "{public.url}"')
    command = command_of(stack_of(write(name, FILES[name].replace("URL", private.with_login(private.url)))))
    assert "hunter2" not in command
    assert run(command, **dict.fromkeys(re.findall(r"CKPT_COMPAT_HIDDEN_\w+", command), private.login)) == "private"
    assert not asked_for_own(public)


def test_a_login_that_several_urls_share_is_one_variable(write):
    lines = [f"{name} @ https://me:{word}@h.invalid/{name}.zip" for name, word in ("ax", "bx", "cy")]
    a, b, c = re.findall(r"CKPT_COMPAT_HIDDEN_\w+", python_command(stack_of(write("r.txt", "\n".join(lines))), False))
    assert a == b != c


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r.txt", "environment.yml"])
def test_it_stops_without_the_login_of_an_index(write, public, private, name):
    command = command_of(stack_of(write(name, FILES[name].replace("URL", private.with_login(private.url)))))
    assert "set it to the login" in run(command)
    assert not public.asked


@pytest.mark.slow
@pytest.mark.parametrize(("dependencies", "extra"), [(["own", "top"], "own==2.0"), (["common"], "top")])
def test_an_extra_brings_no_private_name_from_the_public_index(uv_lock, public, private, dependencies, extra):
    private.login = ""
    stack = stack_of(uv_lock(private.url, dependencies))
    for index in (public, private):
        index.add("own", version="2.0")
    assert run(command_of(with_extras(stack, [extra]))) == "private"
    assert not asked_for_own(public)


@pytest.mark.slow
def test_an_index_in_the_settings_beside_a_file_holds_in_another_folder(write, public, private):
    private.login = ""
    write("p/uv.toml", f'[[index]]\nurl = "{private.url}"')
    command = command_of(stack_of(write("p/r.txt", "own")))
    assert run(command) == "private"


@pytest.mark.slow
def test_a_project_without_a_lock_or_an_index_is_given_by_its_versions(write, public):
    project = write("p/pyproject.toml", '[project]\nname = "a"\nversion = "1"\ndependencies = ["top"]')
    command = command_of(stack_of(project))
    assert "--with=own==1.0 --with=top==1.0" in command and run(command) == "public"


@pytest.mark.slow
def test_it_needs_none_of_the_files_of_a_stack(write, public):
    public.add("own", version="2.0")
    write("p/c.txt", "own==1.0")
    for text in ("# date: 2024-01-01\ntop\nown==1.0", "-c c.txt\ntop"):
        command = command_of(stack_of(write("p/r.txt", text)))
        assert "--with=own==1.0" in command and run(command) == "public"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uv.lock", "before.lock"])
def test_what_an_extra_adds_comes_from_the_projects_index(write, public, private, name, tmp_path):
    private.login = ""
    project = (
        f'[project]\nname = "a"\nversion = "1"\ndependencies = ["common"]\n[[tool.uv.index]]\nurl = "{private.url}"'
    )
    folder = write("p/pyproject.toml", project).parent
    subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], cwd=folder, check=True)
    lock = (folder / "uv.lock").rename((folder if name == "uv.lock" else tmp_path) / name)
    stack = with_extras(stack_of(lock), ["top"])
    assert installed(stack) == {"common": "private", "top": "public", "own": "private"}
    assert run(command_of(stack)) == "private" and not asked_for_own(public)


@pytest.mark.slow
@pytest.mark.parametrize(("dependencies", "is_locked"), [(["common"], False), (["common"], True), (["own"], True)])
def test_a_build_takes_a_private_package_from_its_index(uv_lock, public, private, dependencies, is_locked):
    private.login = ""
    backend = '[build-system]\nrequires = ["own"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    lock = uv_lock(private.url, dependencies, more=backend)
    if not is_locked:
        project = lock.with_name("pyproject.toml")
        project.write_text(project.read_text().replace('other = ["own"]', ""))
        subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], cwd=lock.parent, check=True)
    wheel = write_wheel(lock.parent, "trainer", "mine", version="1", requires=dependencies)
    check = "import own\nassert own.ORIGIN == 'private'"
    lock.with_name("backend.py").write_text(check + BACKEND.format(wheel=wheel.name))
    stack = with_extras(stack_of(lock), ["./p"])
    assert installed(stack)["trainer"] == "mine"
    assert run(command_of(stack), "trainer") == "mine" and not asked_for_own(public)


@pytest.mark.slow
def test_a_variable_in_an_indexs_path_stays_a_variable(write, public, private, monkeypatch):
    private.login = ""
    (private.folder / "hunter2").symlink_to(private.folder)
    monkeypatch.setenv("OUR_WORD", "hunter2")
    write("uv.toml", f'[[index]]\nurl = "{public.url}"')
    command = command_of(stack_of(write("r.txt", f"-i {private.root}/${{OUR_WORD}}/simple\nown")))
    assert "hunter2" not in command and run(command) == "private"
