"""A password or a token reaches the index that demands it, and no file or output."""

import json
import re
import subprocess
import sys
from urllib.parse import quote

import pytest
from uv import find_uv_bin

from compat.judge.records import LONGEST_VALUE, show, symptom_at
from compat.model import secrets
from compat.model.errors import CompatError, UsageError
from compat.model.verdicts import Outcome
from compat.planning.config import ScenarioEntry, read_config
from compat.planning.plan import Plan, read_plan
from compat.planning.request import chosen_stacks
from compat.processes.scrub import scrub
from compat.stacks.commands import python_command
from compat.stacks.releases import releases
from compat.stacks.uv import BrokenStackError
from tests.stacks.indexes import Index, write_wheel
from tests.stacks.test_origins import POETRY, PYLOCK, installed, slow
from tests.stacks.test_projects import PROJECT, stack_of

FAILING = "import own\nsave, load = (lambda _: 1), (lambda _: own.ORIGIN)"
CONFIG = 'save = "p"\nload = "p"\n[stacks.p]\npython = "3.11"\npins = ["own @ {wheel}"]'
SOURCES = {
    "r.txt": "--index-url {index}\nown",
    "includes.txt": "-r inner.txt",
    "environment.yml": 'dependencies:\n- pip:\n  - "own @ {wheel}"',
    "pylock.toml": PYLOCK.format('{name = "own", version = "1.0", index = "{index}"}'),
    "poetry.lock": POETRY.format('{type = "url", url = "{wheel}"}'),
    "pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["own @ {wheel}"]',
    "ckpt-compat.toml": CONFIG,
}


def leaks(*folders):
    paths = [path for folder in folders for path in folder.rglob("*") if not path.is_symlink()]
    return [path for path in paths if "hunter2" in path.name or (path.is_file() and b"hunter2" in path.read_bytes())]


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Forget the secrets that were read so far."""
    monkeypatch.setattr(secrets, "_values", {})
    return lambda: secrets._values.clear()


@pytest.fixture
def stack_from(write, tmp_path):
    def make(name, index, wheel):
        write("inner.txt", f"own @ {wheel}")
        file = write(name, SOURCES[name].replace("{index}", index).replace("{wheel}", wheel))
        return chosen_stacks(read_config(None), ["p" if name == "ckpt-compat.toml" else str(file)])[0][0]

    return make


def stored(stack, path):
    path.write_text(Plan(seed=0, stacks={"s": stack}, frameworks={"s": ()}, cells=()).model_dump_json())
    return path


@pytest.mark.parametrize(
    "name", [name if name in ("environment.yml", "pylock.toml") else slow(name) for name in SOURCES]
)
def test_a_login_is_used_and_kept_nowhere(stack_from, private, name, tmp_path, new_process):
    stack = stack_from(name, private.with_login(private.url), private.with_login(private.wheel))
    plan = stored(stack, tmp_path / "written/plan.json")
    assert "hunter2" not in repr(stack) + python_command(stack, False)
    new_process()
    assert read_config(None).own_stacks.keys() <= {"p"}  # as `run --plan` does
    assert installed(read_plan(plan).stacks["s"])["own"] == "private"
    assert not leaks(tmp_path / "written")


@pytest.mark.parametrize("name", ["includes.txt", *map(slow, ["poetry.lock", "pyproject.toml", "ckpt-compat.toml"])])
def test_a_token_in_a_query_is_used_and_kept_nowhere(stack_from, public, name, tmp_path):
    with Index(tmp_path / "private", token="hunter2") as private:
        stack = stack_from(name, "", f"{private.add('own')[0]}?a=1&X-Signed=hunter2")
        stored(stack, tmp_path / "written/plan.json")
        assert installed(stack)["own"] == "private"
    assert not leaks(tmp_path / "written")


@pytest.mark.parametrize(
    ("login", "typed"),
    [
        slow("robot$ci:hunter2", "robot$ci:hunter2"),
        slow("hunter2:", "hunter2"),
        ("me$@a.org:a/b#c?d@'hunter2", "me$@a.org:a/b#c?d@'hunter2"),
        slow("me:a b;ü%hunter2", f"me:{quote('a b;ü%hunter2')}"),
        slow("me:hunter2", "${OUR_USER}:${OUR_WORD}"),
    ],
)
def test_a_login_may_have_any_characters(stack_from, private, login, typed, tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_USER", "me")
    monkeypatch.setenv("OUR_WORD", "hunter2")
    private.login = login
    stack = stack_from("r.txt", private.with_login(private.url, typed), "")
    stored(stack, tmp_path / "written/plan.json")
    assert installed(stack)["own"] == "private"
    assert not leaks(tmp_path / "written")


@pytest.mark.slow
def test_a_variable_in_a_path_is_a_secret(write, public, tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_WORD", "hunter2")
    write_wheel(public.folder / "hunter2", "own", "private")
    line = f"own @ {public.root}/${{OUR_WORD}}/own-1.0-py3-none-any.whl"
    assert installed(write("r.txt", line)) == {"own": "private"}
    with pytest.raises(CompatError, match=r"/\*+/own-2") as raised:
        installed(write("r.txt", line.replace("1.0", "2.0")))
    assert "hunter2" not in str(raised.value) and not leaks(tmp_path / "written")


@pytest.mark.slow
def test_a_uv_lock_gets_the_logins_that_only_its_project_holds(write, private, tmp_path):
    url, commit = private.add_repository("cloned", "sub")
    needs = [f"cloned @ git+{url}@{commit}#subdirectory=sub", f"own @ {private.wheel}?token=hunter2"]
    project = write("p/pyproject.toml", PROJECT.format(json.dumps([*map(private.with_login, needs)])[1:-1]))
    subprocess.run([find_uv_bin(), "lock", "-q", "--no-cache", "-p", sys.executable], cwd=project.parent, check=True)
    stored(stack := stack_of(project), tmp_path / "written/plan.json")
    assert installed(stack) == {"cloned": "git", "own": "private"}
    assert not leaks(tmp_path / "written")


@pytest.mark.slow
def test_a_repositorys_login_is_kept_nowhere(write, private, tmp_path):
    url, commit = private.add_repository("cloned", "sub")
    stack = stack_of(write("r.txt", f"cloned @ git+{private.with_login(url)}@{commit}#subdirectory=sub"))
    stored(stack, tmp_path / "written/plan.json")
    assert installed(stack) == {"cloned": "git"}
    assert not leaks(tmp_path / "written")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "own @ ROOT/gone-1.0-py3-none-any.whl?token=hunter2"),
        ("r.txt", "own @ LOGIN/own.whl and more"),
        ("r.txt", "--index-url LOGIN/simple\nown"),
        ("r.txt", "-r LOGIN/gone.txt"),
        ("r.txt", "--index-url http//me:hunter2@127.0.0.1:1/simple\nown"),
        ("r.txt", "own @ git+LOGIN/gone.git"),
        ("e.yml", f"dependencies: [{{pip: [own @ http://{'u' * 50}:hunter2{'x' * 20}@127.0.0.1/a: b: c"),
        ("e.yml", "dependencies: ['LOGIN/channel::numpy 1 2 3']"),
        ("pyproject.toml", '[project]\nname = "a"\nversion = "1"\ndependencies = ["LOGIN/a.whl"]'),
        (
            "pyproject.toml",
            '[project]\nname = "a"\nversion = "1"\n[[tool.uv.index]]\nurl = ["LOGIN"]\n[tool.uv.sources]\na=1',
        ),
        ("ckpt-compat.toml", CONFIG.format(wheel="LOGIN/a.whl and more")),
    ],
)
def test_an_error_holds_no_secret(write, private, name, text):
    wrong = private.with_login(private.root, "other:hunter2")
    file = write(name, text.replace("LOGIN", wrong).replace("ROOT", private.root))
    with pytest.raises((CompatError, BrokenStackError)) as raised:
        installed(chosen_stacks(read_config(None), [str(file)])[0][0])
    assert "hunter2" not in str(raised.value)


def test_an_index_in_uvs_settings_is_not_named_with_its_login(private, monkeypatch):
    monkeypatch.setenv("UV_INDEX", private.with_login(private.url, "other:hunter2"))
    with pytest.raises(CompatError, match="401") as raised:
        releases.__wrapped__("own")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("(`https://h.invalid/a.whl?sig=x1`)", "(`https://h.invalid/a.whl?****`)"),
        ("git+https://x1@h.invalid/a@v1.2#subdirectory=b", "git+https://****@h.invalid/a@v1.2#subdirectory=b"),
        ("s3://key:x/1@bucket/run", "s3://****@bucket/run"),
        ("/work/https:/u:x1@h.invalid/a", "/work/https:/****@h.invalid/a"),
        ("https://h.invalid/t/ab-0123456789abcdef/c", "https://h.invalid/t/****/c"),
        ("at 0: http//x1@h.invalid/a", "at 0: http//****@h.invalid/a"),
        ("`https:me:x1@h.invalid/a`", "`https:****@h.invalid/a`"),
        ("--index-url=me:x=1@pypi:8080/a", "--index-url=****@pypi:8080/a"),
        *((text, text) for text in ("git@h.invalid:a/b.git", "http/client.py", "own@git+https://h.invalid/a@v1.2/b")),
        *((text, text) for text in ("git+ssh://git@h.invalid/a@v1", "s3://bucket/me@a.org/1", "file:///a@b.c/d")),
    ],
)
def test_a_librarys_error_loses_its_secrets_and_nothing_else(text, shown):
    assert scrub(text) == shown


def test_a_plan_names_the_variable_that_it_needs_on_another_machine(
    stack_from, private, tmp_path, monkeypatch, new_process
):
    plan = stored(stack_from("ckpt-compat.toml", "", private.with_login(private.wheel)), tmp_path / "plan.json")
    new_process()
    with pytest.raises(UsageError, match="needs a password") as raised:
        installed(read_plan(plan).stacks["s"])
    monkeypatch.setenv(re.search(r"Set the variable (\w+)", str(raised.value))[1], private.login)
    assert installed(read_plan(plan).stacks["s"]) == {"own": "private"}


def test_a_plan_of_version_2_still_gets_its_logins(write, private):
    file = write("r.txt", f"-i {private.with_login(private.url)}\nown")
    masked = {
        "label": "a",
        "requirements": str(file),
        "lines": [f"-i {private.with_login(private.url, 'login-1')}", "own"],
    }
    bare = {"label": "b", "pins": ["common"], "extras": [f"own @ {private.with_login(private.wheel)}"]}
    old = {"format": 2, "seed": 0, "stacks": {"a": masked, "b": bare}, "frameworks": {}, "cells": []}
    plan = read_plan(write("plan.json", json.dumps(old)))
    assert [installed(stack)["own"] for stack in plan.stacks.values()] == ["private"] * 2
    assert "hunter2" not in plan.model_dump_json()


def test_a_value_a_key_or_a_note_is_reported_without_its_secret():
    url = "https://me:hunter2@h.invalid/simple"
    # It is cut short in the middle of the password.
    long = show({"kind": "value", "type": "str", "text": f"{'a' * (LONGEST_VALUE - 19)} {url}"})
    symptom = symptom_at((url,), "corrupt", "wrong value", f"{url}, expected {long}")
    assert "hunter2" not in repr(Outcome("pass", f"index {url}", (symptom,)))


@pytest.mark.parametrize(
    ("url", "is_secret"),
    [
        *((f"https://h.invalid/?{query}", False) for query in ("max_tokens=512", "author=someone", "sort_key=name")),
        *((f"https://h.invalid/?a=1&{name}=hunter2", True) for name in ("sig", "apiKey", "X-Amz-Signature", "token")),
        ("https://h.invalid/?key=0123456789abcdef", True),
        ("abfs://container@account.dfs.core.windows.net/train", False),
        ("hdfs://me@h.invalid/train", False),
        ("https://hunter2@h.invalid/train", True),
    ],
)
def test_only_a_credential_is_taken_for_one(url, is_secret):
    assert secrets.holds_credential(url) == is_secret


def test_an_ordinary_word_of_a_url_is_not_masked_in_an_error(monkeypatch):
    monkeypatch.setenv("CHANNEL", "stable")
    secrets.note_variables("https://h.invalid/${CHANNEL}/a")
    for login in ("acmecorp", "me:hunter2", "ghp_0123456789abcdefGH"):
        secrets.conceal(f"https://{login}@h.invalid/a")
    text = "stable_head acmecorp_models hunter2 ghp_0123456789abcdefGH https://h.invalid/stable/a"
    assert scrub(text) == "stable_head acmecorp_models **** **** https://h.invalid/****/a"


def test_a_scenarios_parameter_may_hold_no_secret():
    with pytest.raises(UsageError, match="the parameter url holds"):
        ScenarioEntry(file="s.py", save_params={"url": "https://h.invalid/?token=hunter2"}).runs()


def test_a_run_with_a_finding_leaks_nothing_and_its_plan_runs_again(cli, write, private, tmp_path):
    given = ("--with", f"own @ {private.with_login(private.wheel)}")
    file, scenario = write("r.txt", "common"), write("s.py", FAILING)
    first = cli("run", "--save", file, "--load", file, "--scenario", scenario, *given)
    again = cli("run", "--plan", first.out / "plan.json", *given, "--no-explain", "--out", "written/again")
    assert (first.status, again.status, first.verdicts) == (1, 1, ["corrupt"]), first.output + again.output
    assert "hunter2" not in first.output + again.output
    assert list(first.out.glob("findings/*/finding.txt")) and not leaks(first.out, tmp_path / "written")


@pytest.mark.slow
def test_no_other_command_leaks(cli, write, private, tmp_path):
    login = private.with_login(private.root)
    extra, file = f"own @ {private.with_login(private.wheel)}", write("r.txt", f"-i {login}/simple\nown")
    scenario, out = write("s.py", FAILING), tmp_path / "written"
    commands = [
        (0, "doctor", file),
        (2, "doctor", write("broken.txt", f"-i {login}/simple\nown==9")),
        (0, "stacks", "--build", file),
        (0, "stacks"),
        (0, "plan", "--save", file, "--load", file, "--with", extra, "--scenario", scenario, "--out", out / "p.json"),
        (0, "keep", out / "kept", "--save", file, "--with", extra, "--scenario", scenario),
        (1, "verify", out / "kept", "--load", file, "--with", extra, "--scenario", scenario, "--out", out / "v"),
        (2, "ask", "--save", file, "--load", f"{login}/r.txt"),
        (2, "drift", file),
        (3, "bisect", "own", "1.0", "2.0", "--with", extra, "--scenario", scenario),
        (2, "run", "--save", file, "--with", login),
        (2, "check", "s3://key:hunter2@bucket/run"),
        (2, "compare", "gs://bucket/a?X-Goog-Signature=hunter2", "gs://bucket/b"),
        (2, "convert", out / "kept", "s3://key:hunter2@bucket/run"),
    ]
    for status, *arguments in commands:
        done = cli(*arguments, UV_INDEX=f"{login}/simple", PIP_FIND_LINKS=f"{login}/simple/own/")
        assert (done.status, "hunter2" in done.output) == (status, False), (arguments, done.output)
    assert not leaks(out)
