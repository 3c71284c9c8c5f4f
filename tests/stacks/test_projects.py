"""Stacks are read as people have them: lock files, conda environments, builds for accelerators and private indexes."""

import contextlib
import functools
import http.server
import json
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trustme
from uv import find_uv_bin

from compat.model.errors import HarnessError, UsageError
from compat.stacks import uv
from compat.stacks.layers import Layer
from compat.stacks.references import find_stacks, with_extras
from compat.stacks.releases import releases
from tests.conftest import ROUND_TRIP
from tests.planning.test_own_files import SAVED_AS
from tests.stacks.indexes import write_wheel

pytestmark = pytest.mark.costly  # Most of the tests resolve packages from the index.

PROJECT = """
[project]
name = "trainer"
version = "1"
requires-python = ">=3.9"
dependencies = [{}]
"""
OLD = {"python-dateutil": "2.8.1", "six": "1.15.0"}
POETRY = """
[[package]]
name = "python-dateutil"
version = "2.8.1"
[package.dependencies]
six = ">=1.5"
pywin32 = {version = "*", markers = "sys_platform == \\"win32\\""}
[[package]]
name = "pywin32"
version = "306"
[[package]]
name = "six"
version = "1.15.0"
markers = {main = "extra == \\"old\\""}
[metadata]
lock-version = "2.0"
python-versions = "^3.9"
"""
PYLOCK = """
lock-version = "1.0"
created-by = "pip"
packages = [
  {name = "python-dateutil", version = "2.8.1"},
  {name = "pywin32", version = "306", marker = "sys_platform == 'win32'"},
  {name = "six", version = "1.15.0"},
  {name = "trainer", directory = {path = "."}},
]
"""
CONDA = """
name: trainer
dependencies:
  - libgcc-ng=11.2.0=h1234567_1
  - pip
  - pip:
      - python-dateutil==2.8.1
      - six==1.15.0
"""
FREEZE = "certifi @ file:///croot/certifi_1690232220950/work/certifi\npython-dateutil==2.8.1\nsix==1.15.0\n"
LISTED = "# platform: linux-64\nzlib=1.2.13=h5eee18b_0\npython-dateutil=2.8.1=pypi_0\nsix=1.15.0=pypi_0\n"
FILES = {"poetry.lock": POETRY, "pylock.toml": PYLOCK, "environment.yml": CONDA, "a.txt": FREEZE, "b.txt": LISTED}


def stack_of(reference):
    [[stack]] = find_stacks([str(reference)]).values()
    return stack


def versions(reference):
    return uv.resolve(stack_of(reference), Path(sys.executable)).versions


@pytest.fixture
def locked(write):
    """Write a project whose lock is older than what its pyproject.toml admits."""
    file = write("project/pyproject.toml", PROJECT.format('"python-dateutil"'))
    subprocess.run([find_uv_bin(), "lock", "-q", "--exclude-newer=2020-06-01"], cwd=file.parent, check=True)
    return file


def test_a_project_runs_its_lock_and_says_so(cli, locked, write):
    scenario = write("s.py", f"import dateutil, six\n{ROUND_TRIP}")
    newer = write("new.txt", "python-dateutil==2.8.2\nsix==1.16.0")
    done = cli("run", "--save", locked, "--load", newer, "--scenario", scenario)
    assert (done.status, done.data["stacks"]["pyproject"]["packages"]) == (0, OLD), done.output
    assert "the versions are those of the project's uv.lock" in done.stdout
    assert "pyproject: six 1.15.0, Python" in done.stdout
    assert "python-dateutil 2.8.1 to 2.8.2, six 1.15.0 to 1.16.0" in done.stdout


def test_a_uv_lock_needs_neither_its_name_nor_its_project(locked, tmp_path):
    assert versions(locked.with_name("uv.lock")) == OLD
    assert versions(locked.with_name("uv.lock").rename(tmp_path / "before.lock")) == OLD


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_its_versions_however_it_was_saved(tmp_path, name):
    stacks = []
    for encode in (str.encode, *SAVED_AS.values()):
        (tmp_path / name).write_bytes(encode(FILES[name]))
        stacks.append(stack_of(tmp_path / name))
    assert all(stack == stacks[0] for stack in stacks)
    assert versions(tmp_path / name) == OLD


def test_conda_names_and_versions_become_pips(write):
    lines = [
        "python=3.10.12=h955ad1f_0",
        "pytorch::pytorch=2.6.0=py3.10_cuda12.4",
        "numpy=1.26",
        "flax>=0.8,<0.9",
        "mkl",
    ]
    stack = stack_of(write("environment.yml", json.dumps({"dependencies": lines})))
    assert (stack.python, stack.lines) == ("3.10", ("torch==2.6.0", "numpy==1.26.*", "flax>=0.8,<0.9"))
    assert "mkl is left out" in stack.notes[1]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("pytorch 2.6", "torch==2.6"),
        ("torch 2.6.*", "torch==2.6.*"),
        ("pytorch=2.6", "torch==2.6.*"),
        ("pytorch::pytorch=2.6.0", "torch==2.6.0"),
        ("numpy=2.0.0rc1", "numpy==2.0.0rc1"),
        ("pytorch (>=2.5,<2.6)|2.7", "torch>=2.5,<=2.7"),
        ("pytorch>=2.5,( <2.6 | >2.7 )", "torch>=2.5"),
        ("pytorch 2.6* cpu_*", "torch==2.6.*"),
        ("pytorch=2.5|2.6", "torch>=2.5,<=2.6"),
        ("pytorch 2.5.* | 2.6.*", "torch>=2.5,<2.7"),
        ("pytorch>=2.6|==2.4.1", "torch>=2.4.1"),
        ("pytorch>=2.5.*,!=2.5.1,<=2.7", "torch>=2.5,!=2.5.1,<=2.7"),
        ("pytorch[version=2.6]", "torch==2.6"),
        ("conda-forge::pytorch[version='>=2.5, <2.7', build=cpu*]", "torch>=2.5,<2.7"),
        ('pytorch [build="cpu*",version="2.5.*|2.6.*"]', "torch>=2.5,<2.7"),
        ("pytorch=2.6[channel=https://example.invalid/c]", "torch==2.6.*"),
        ("pytorch=*=cpu*", "torch"),
    ],
)
def test_a_conda_version_means_what_it_means_to_conda(write, text, line):
    assert stack_of(write("environment.yml", json.dumps({"dependencies": [text]}))).lines == (line,)


def test_of_condas_alternatives_the_newest_that_fits_is_taken_and_nothing_between(write, tmp_path):
    for version in ("1.0", "1.1", "1.2", "1.3"):
        write_wheel(tmp_path / "wheels", "chex", "", version)
    write_wheel(tmp_path / "wheels", "user", "", requires=["chex<1.2"])
    text = "dependencies: ['chex 1.0|1.2', {pip: [--no-index, -f wheels, %s]}]"
    assert [versions(write("e.yml", text % pip))["chex"] for pip in ("chex", "user")] == ["1.2", "1.0"]


@pytest.mark.parametrize(
    ("allowed", "admitted"),
    [
        ("*", range(9, 99)),
        (">=3.9 <3.13", range(9, 13)),
        ("~3.10 || ~3.11", [10, 11]),
        ("~3.9 || ~3.10", [10]),
        ("^3.9,<3.11", [10]),
        ("3.9.18", [9]),
        ("~=3.9.2", [9]),
    ],
)
def test_poetrys_python_versions_are_read(write, allowed, admitted):
    python = stack_of(write("poetry.lock", POETRY.replace("^3.9", allowed))).python
    assert (python is None) == (sys.version_info.minor in admitted)
    assert python is None or python == f"3.{max(admitted)}"


@pytest.mark.parametrize("name", ["environment.YML", "Environment.Yaml", "POETRY.LOCK", "PyLock.TOML"])
def test_a_known_name_is_known_in_any_case(write, name):
    usual = name.lower().replace("yaml", "yml")
    odd, plain = stack_of(write(f"a/job/{name}", FILES[usual])), stack_of(write(f"b/job/{usual}", FILES[usual]))
    assert (odd.label, odd.lines) == (plain.label, plain.lines)


def test_a_project_and_its_lock_are_found_in_any_case(locked):
    locked.with_name("uv.lock").rename(locked.with_name("UV.LOCK"))
    assert versions(locked.rename(locked.with_name("PyProject.TOML"))) == OLD


def test_a_space_stands_for_the_operator(write):
    named = [stack_of(name).label for name in ("torch 2.6", "PyTorch  2.6@3.12", "Orbax 0.11", "torch 2.7.1")]
    assert named == ["torch2.6", "torch2.6@3.12", "0.11", "torch==2.7.1"]
    listed = write("r.txt", "Package Version\n------- -------\ntorch   2.6.0+cu124\nsix 1.16")
    assert stack_of(listed).lines == ("torch==2.6.0", "six==1.16")
    assert with_extras(stack_of("0.6"), ["six 1.16"]).extras == ("six==1.16",)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            "--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.6.0+cu118\n"
            "nvidia-cudnn-cu11==9.1.0.70\nnvidia-ml-py",
            ("torch==2.6.0", "nvidia-ml-py"),
        ),
        (
            "torch @ https://download.pytorch.org/whl/cu124/torch-2.6.0%2Bcu124-cp311-cp311-linux_x86_64.whl",
            ("torch==2.6.0",),
        ),
        (
            "jax[tpu]==0.4.33\n-f https://storage.googleapis.com/jax-releases/libtpu_releases.html",
            ("jax[cpu]==0.4.33",),
        ),
        ("jax[cuda12]==0.5.0\njax-cuda12-plugin==0.5.0\nlibtpu", ("jax[cpu]==0.5.0",)),
        ("jaxlib==0.4.23+cuda12.cudnn89 \\\n  --hash=sha256:00", ("jaxlib==0.4.23",)),
    ],
)
def test_a_build_for_an_accelerator_runs_as_the_same_release(write, text, lines):
    write("base.txt", text)
    stack = stack_of(write("requirements.txt", "-r base.txt"))
    assert stack.lines == lines
    assert any("the same release, on a CPU" in note for note in stack.notes)


def test_the_swapped_build_resolves_from_a_project_too(write):
    found = versions(write("pyproject.toml", PROJECT.format('"jax[cuda12]==0.4.33"')))
    assert (found["jaxlib"], [name for name in found if "cuda" in name]) == ("0.4.33", [])


@pytest.mark.parametrize(
    ("name", "text", "package", "version"),
    [
        ("r.txt", "jax==0.4.30\njax[cuda12]", "jaxlib", "0.4.30"),
        ("r.txt", "six==1.16.0+cpu; sys_platform=='win32'\nsix==1.15.0; sys_platform!='win32'", "six", "1.15.0"),
        ("e.yml", "dependencies: [numpy=1.26.4, {pip: [numpy>=1]}]", "numpy", "1.26.4"),
        ("e.yml", "dependencies: [numpy=1.26.4, {pip: ['numpy>=2,<2.0.1']}]", "numpy", "2.0.0"),
        ("e.yml", "dependencies: ['numpy >= 1.24, <2']", "numpy", "1.26.4"),
        (
            "poetry.lock",
            POETRY.replace("pywin32", "idna").replace('"306"', '"3.4"\nfiles = ["i-py3-none-any.whl"]'),
            "idna",
            "3.4",
        ),
    ],
)
def test_no_pin_is_lost_on_the_way(write, name, text, package, version):
    assert versions(write(name, text))[package] == version


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PROJECT.format("").replace(">=3.9", "==3.10.*")),
        ("e.yml", "dependencies: ['python>=3.10,<3.11', numpy]"),
        ("poetry.lock", POETRY.replace("^3.9", "3.10.*")),
        ("pyproject.toml", "[tool.poetry.dependencies]\npython = '~3.10'"),
        ("e.yml", "dependencies: [python=3.10.0rc1, numpy]"),
    ],
)
def test_the_projects_python_is_taken(write, name, text):
    assert stack_of(write(name, text)).python == "3.10"


def test_an_extra_replaces_the_locks_version(locked):
    stack = with_extras(stack_of(locked), ["six==1.14.0"])
    assert uv.resolve(stack, Path(sys.executable)).versions == OLD | {"six": "1.14.0"}


def test_a_lock_that_the_project_has_outgrown_is_refused(locked):
    locked.write_text(PROJECT.format('"python-dateutil>=2.9"'))
    with pytest.raises(UsageError, match=r"has 2\.8\.1\. Lock it again"):
        stack_of(locked)


def test_a_member_of_a_workspace_gets_its_lock_and_its_default_groups(write):
    root = write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["a b"]')
    groups = '[dependency-groups]\ntrain = ["python-dateutil"]\n[tool.uv]\ndefault-groups = ["train"]'
    member = write("a b/pyproject.toml", PROJECT.format("") + groups)
    subprocess.run([find_uv_bin(), "lock", "-q", "--exclude-newer=2020-06-01"], cwd=root.parent, check=True)
    assert versions(member) == OLD


def test_a_file_that_needs_no_change_is_left_to_uv(write):
    stack = stack_of(write("requirements.lock", "torch==2.6.0\ntriton==3.2.0\nown==1.0+ours"))
    assert (stack.lines, stack.notes) == ((), ())


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("r.txt", "torch @ file:///croot/pytorch_1/work", "pip list --format=freeze"),
        ("r.txt", "-e ./gone", "gone.*Mend that"),
        ("r.txt", "-i http//127.0.0.1/simple\nsix", "Invalid URL.*Mend that"),
        ("r.txt", "-r gone.txt", "gone.*Mend that"),
        ("Pipfile.lock", '{\n"default": {}}', "Export it as a requirements file"),
        ("pdm.lock", '[metadata]\nlock_version = "4"', "Export it as a requirements file"),
        ("uv.lock", "version = 1\n[[package]]\nname = ", "not valid TOML"),
        ("uv.lock", 'version = 1\n[[package]]\nname = "a"', "lock the project again"),
        ("pylock.toml", 'lock-version = "1.0"\npackages = [{name = "a", directory = {path = "a"}}]', "not there"),
        ("pyproject.toml", PROJECT.format('"six=="'), "is not a requirement"),
        ("poetry.lock", POETRY.replace('name = "pywin32"', 'name = "python-dateutil"'), "Poetry 2"),
        ("environment.yml", "dependencies: ['numpy=one|two']", "cannot read the version"),
        ("pyproject.toml", "[[tool.poetry.source]]\nname = 'a'\nurl = 'http://127.0.0.1/a'", "with poetry first"),
        ("environment.yml", "name: x", "conda env export"),
        ("environment.yml", "dependencies: [zlib]", "names no package"),
        ("environment.yml", "dependencies: [", "not valid YAML"),
    ],
)
def test_input_that_cannot_be_used_says_what_to_do(write, name, text, advice):
    with pytest.raises(UsageError, match=advice):
        versions(write(name, text))


def test_a_release_is_a_stack_with_the_companions_of_its_day():
    stack = stack_of("Orbax_Checkpoint == 0.6.4")
    assert (stack.label, stack.python, stack.framework) == ("orbax-checkpoint==0.6.4", "3.11", "jax")
    found = uv.versions_of(stack)
    found |= Layer(stack, found).resolve(uv.find_python(stack.python), print).versions
    assert (found["jax"], found["keras"], found["equinox"]) == ("0.4.33", "3.5.0", "0.11.6")
    assert stack_of("torch==2.6.0+cu124").pins[0] == "torch==2.6.0"
    for reference, error in (("torch==2.6.9", "has no release"), ("six==1.16.0", "--with")):
        with pytest.raises(UsageError, match=error):
            stack_of(reference)


def test_an_open_extra_is_said_to_be_todays(cli, write):
    scenario = write("s.py", f"SETUP = None\n{ROUND_TRIP}")
    done = cli("run", "--save", "0.6", "--load", "0.6", "--with", "six", "--scenario", scenario)
    assert "--with six gives its newest release" in done.stdout
    assert f"flax 0.9.0, six {done.data['stacks']['0.6']['packages']['six']}" in done.stdout


def test_a_date_spares_an_index_that_has_no_dates(cli, write, tmp_path):
    write_wheel(tmp_path / "simple/own", "own", "", requires=["six"])
    write("simple/own/index.html", '<a href="own-1.0-py3-none-any.whl">own</a>')
    file = write("r.txt", f"# date: 2021-01-01\n--extra-index-url {(tmp_path / 'simple').as_uri()}\nown")
    run = ("run", "--save", file, "--load", file, "--scenario", write("s.py", ROUND_TRIP))
    done = cli(*run, CKPT_COMPAT_CACHE=str(tmp_path / "cache"))
    assert (done.verdicts, done.data["stacks"]["r"]["packages"]) == (["pass"], {"own": "1.0", "six": "1.15.0"})
    assert "its date does not apply to own" in done.stdout


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        file = {"filename": "own-7.0.tar.gz", "url": "x", "hashes": {}, "upload-time": "2021-02-03T04:05:06Z"}
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps({"meta": {"api-version": "1.1"}, "name": "own", "files": [file]}).encode())


@pytest.mark.parametrize(
    ("variable", "settings"),
    [
        ("{}", ""),
        ("ours={}", ""),
        ("", 'index-url = "{}"'),
        ("", '[[index]]\nurl = "{}"'),
        ("", '[pip]\nindex-url = "{}"'),
    ],
)
def test_release_dates_come_from_the_index_that_uv_would_use(write, monkeypatch, variable, settings):
    with http.server.HTTPServer(("127.0.0.1", 0), Index) as server, contextlib.ExitStack() as ending:
        threading.Thread(target=functools.partial(server.serve_forever, 0.01)).start()
        ending.callback(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}/simple"
        monkeypatch.setenv("UV_INDEX", variable.format(url))
        monkeypatch.chdir(write("sub/file", "").parent)
        write("uv.toml", settings.format(url))
        [release] = releases.__wrapped__("own")
    assert (str(release.version), str(release.day)) == ("7.0", "2021-02-03")


def test_release_dates_trust_the_certificate_that_uv_trusts(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Index) as server, contextlib.ExitStack() as ending:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=functools.partial(server.serve_forever, 0.01)).start()
        ending.callback(server.shutdown)
        monkeypatch.setenv("UV_INDEX", f"https://127.0.0.1:{server.server_port}/simple")
        with pytest.raises(HarnessError, match="CERTIFICATE_VERIFY_FAILED"):
            releases.__wrapped__("own")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert [str(release.day) for release in releases.__wrapped__("own")] == ["2021-02-03"]
