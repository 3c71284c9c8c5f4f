"""A package comes from where its lock says. Two indexes hold the same names and versions, with different code."""

import subprocess
import sys
from pathlib import Path

import pytest

from compat.model.errors import HarnessError, UsageError
from compat.stacks.environments import prepare
from compat.stacks.references import with_extras
from compat.stacks.uv import resolve
from compat.workflows.doctor import pins_of
from tests.conftest import slow
from tests.stacks.indexes import write_project, write_wheel
from tests.stacks.test_projects import stack_of

PYLOCK = 'lock-version = "1.0"\ncreated-by = "a"\npackages = [{{name = "common", version = "1.0"}}, {}]'
POETRY = """
[[package]]
name = "common"
version = "1.0"
[[package]]
name = "own"
version = "1.0"
source = {}
[metadata]
python-versions = "*"
"""


def installed(stack):
    """Build the stack, and return where each module says that it came from."""
    stack = stack_of(stack) if isinstance(stack, Path) else stack
    modules = prepare(stack, print).interpreter.parents[1].glob("lib/*/site-packages/[!_]*.py")
    return {path.stem: path.read_text().split("'")[1] for path in modules}


def asked_for_own(index):
    return [path for path in index.asked if "/own" in path]


@pytest.fixture
def named_login(monkeypatch):
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", "hunter2")


def test_an_explicit_index_of_a_uv_lock_serves_its_own_packages_only(uv_lock, public, private, named_login):
    lock = uv_lock(private.url, ["own", "common", "top"])
    assert installed(lock) == {"own": "private", "common": "public", "top": "public"}
    assert not asked_for_own(public)


@pytest.mark.slow
def test_another_version_of_a_private_package_comes_from_its_index_too(uv_lock, public, private):
    stack = stack_of(uv_lock(private.with_login(private.url)))
    for index in (public, private):
        index.add("own", version="2.0", requires=["top"])
    public.add("own", version="3.0")
    assert installed(with_extras(stack, ["own==2.0"])) == {"own": "private", "common": "public", "top": "public"}
    with pytest.raises(UsageError, match=r"own==3\.0"):
        installed(with_extras(stack, ["own==3.0"]))
    assert not asked_for_own(public)


@pytest.mark.slow
def test_a_private_package_of_another_group_is_never_asked_of_the_public_index(uv_lock, public, private, named_login):
    stack = stack_of(uv_lock(private.url, ["common"]))
    assert "own" not in installed(stack)
    for extras in (["top"], ["top", "own"]):
        assert installed(with_extras(stack, extras))["own"] == "private"
    assert not asked_for_own(public)


@pytest.mark.slow
def test_a_folder_of_wheels_is_an_origin(uv_lock, public, tmp_path):
    write_wheel(tmp_path / "wheels", "own", "folder")
    assert installed(uv_lock("../wheels", more='format = "flat"'))["own"] == "folder"


@pytest.mark.slow
def test_a_local_project_takes_the_place_of_the_locks_package(uv_lock, private, named_login, tmp_path):
    write_project(tmp_path / "mine", "own", "mine")
    assert installed(with_extras(stack_of(uv_lock(private.url)), ["./mine"]))["own"] == "mine"


@pytest.mark.parametrize(
    "fields",
    [
        'version = "1.0", index = "{index}"',
        'version = "1.0", wheels = [{{url = "{other}"}}, {{url = "{wheel}", hashes = {{sha256 = "{sha256}"}}}}]',
        slow('version = "1.0", wheels = [{{path = "private/simple/own/own-1.0-py3-none-any.whl"}}]'),
        slow('archive = {{url = "{wheel}", hashes = {{sha256 = "{sha256}"}}}}'),
    ],
)
def test_a_pylock_keeps_each_packages_origin(write, public, private, fields):
    index, wheel = private.with_login(private.url), private.with_login(private.wheel)
    other = wheel.replace("py3-none-any", "cp27-cp27m-win32")
    package = fields.format(index=index, wheel=wheel, other=other, sha256=private.sha256)
    lock = write("pylock.toml", PYLOCK.format(f'{{name = "own", {package}}}'))
    assert installed(lock) == {"own": "private", "common": "public"}
    assert not asked_for_own(public)


@pytest.mark.slow
def test_a_file_that_is_not_the_locked_one_is_refused(write, public):
    url, _ = public.add("own")
    package = f'{{name = "own", version = "1.0", wheels = [{{url = "{url}", hashes = {{sha256 = "{"0" * 64}"}}}}]}}'
    with pytest.raises(HarnessError, match="Hash mismatch"):
        installed(write("pylock.toml", PYLOCK.format(package)))


def test_a_pylock_keeps_subdirectories(write, public, private, tmp_path):
    url, commit = private.add_repository("cloned", "libs/cloned")
    write_project(tmp_path / "libs/near", "near", "folder")
    write_project(tmp_path / "tree/all/libs/packed", "packed", "archive")
    subprocess.run(["tar", "czf", "public/all.tar.gz", "-C", "tree", "all"], check=True)
    vcs = f'type = "git", url = "{private.with_login(url)}", commit-id = "{commit}", subdirectory = "libs/cloned"'
    packages = [
        f'{{name = "cloned", vcs = {{{vcs}}}}}',
        '{name = "near", directory = {path = ".", subdirectory = "libs/near"}}',
        f'{{name = "packed", archive = {{url = "{public.root}/all.tar.gz", subdirectory = "libs/packed"}}}}',
    ]
    found = installed(write("pylock.toml", PYLOCK.format(", ".join(packages))))
    assert found == {"common": "public", "cloned": "git", "near": "folder", "packed": "archive"}


@pytest.mark.slow
def test_each_system_gets_its_own_origin(write, public, private):
    index, forks = private.with_login(private.url), []
    for here, there in (("==", "!="), ("!=", "==")):
        packages = f'{{name = "own", version = "1.0", marker = "os_name {here} \'posix\'", index = "{index}"}}, '
        packages += f'{{name = "own", version = "1.0", marker = "os_name {there} \'posix\'"}}'
        forks.append(installed(write("pylock.toml", PYLOCK.format(packages)))["own"])
    assert forks == ["private", "public"]  # so the two did not share an environment either


def test_a_source_of_poetry_gets_poetrys_login_and_nothing_stands_in_for_it(write, public, private, monkeypatch):
    lock = write("poetry.lock", POETRY.format(f'{{type = "legacy", url = "{private.url}", reference = "our-corp"}}'))
    with pytest.raises(UsageError, match="wants a login"):
        installed(lock)
    monkeypatch.setenv("POETRY_HTTP_BASIC_OUR_CORP_USERNAME", "me")
    monkeypatch.setenv("POETRY_HTTP_BASIC_OUR_CORP_PASSWORD", "hunter2")
    assert installed(lock) == {"own": "private", "common": "public"}
    (private.folder / "simple/own").rename(private.folder / "gone")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    with pytest.raises(UsageError, match="own was not found"):
        installed(lock)
    assert not asked_for_own(public)


@pytest.mark.slow
def test_a_private_build_for_a_device_is_not_swapped_for_the_public_name(write, public, private):
    url = private.with_login(private.add("own", version="1.0+cu124")[0])
    package = f'{{name = "own", version = "1.0+cu124", index = "{private.with_login(private.url)}"}}'
    for file in (write("r.txt", f"own @ {url}"), write("pylock.toml", PYLOCK.format(package))):
        assert installed(file)["own"] == "private"


@pytest.mark.parametrize("setting", ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "uv.toml"])
def test_a_files_own_index_holds_against_uvs_settings(write, public, private, monkeypatch, setting):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    if setting == "uv.toml":
        write(setting, f'[[index]]\nurl = "{public.url}"\ndefault = true')
    else:
        monkeypatch.setenv(setting, public.url)
    private.login = ""
    assert resolve(stack_of(write("r.txt", f"-i {private.url}\nown")), Path(sys.executable)).versions == {"own": "1.0"}
    assert not public.asked


def test_a_public_lock_and_pytorchs_index_have_no_origins(write):
    torch = '{name = "torch", version = "2.6.0+cu124", index = "https://download.pytorch.org/whl/cu124"}'
    six = '{name = "six", version = "1.16.0", wheels = [{url = "https://files.pythonhosted.org/six.whl"}]}'
    stack = stack_of(write("pylock.toml", PYLOCK.format(f"{torch}, {six}")))
    assert (stack.origins, stack.lines[1]) == ((), "torch==2.6.0")


@pytest.mark.parametrize(
    "text",
    [
        "--index-url {url} --trusted-host 127.0.0.1",
        slow("--trusted-host 127.0.0.1 \\\n  --extra-index-url={url}"),
        slow("-i {url}\n--extra-index-url {public}"),
        slow("--pre -r options.txt"),
        "-c constraints.txt",
    ],
)
def test_a_files_index_comes_first_however_it_is_written(write, public, private, text):
    url = private.with_login(private.url)
    write("uv.toml", f'[[index]]\nurl = "{public.url}"')
    write("options.txt", f"--trusted-host 127.0.0.1 -i {url}")
    write("constraints.txt", "-c options.txt")
    assert installed(write("r.txt", f"{text.format(url=url, public=public.url)}\nown")) == {"own": "private"}
    assert not asked_for_own(public)


@pytest.mark.parametrize(
    "setting", ["[tool.uv]\nindex-url = '{}'", slow("[[tool.uv.index]]\nurl = '{}'\ndefault = true")]
)
def test_a_projects_default_index_holds_against_uvs_settings(write, public, private, setting):
    project = f"[project]\nname = 'a'\nversion = '1'\ndependencies = ['own']\n{setting}"
    assert installed(write("p/pyproject.toml", project.format(private.with_login(private.url)))) == {"own": "private"}
    assert not public.asked


def test_an_index_with_an_unset_variable_is_not_passed_over(write, public):
    with pytest.raises(UsageError, match="OUR_INDEX, which is not set"):
        installed(write("r.txt", "--extra-index-url ${OUR_INDEX}\nown"))


@pytest.mark.slow
def test_doctor_does_not_search_the_public_index_for_a_private_package(uv_lock, private):
    with pytest.raises(UsageError, match="index of its own"):
        pins_of(stack_of(uv_lock(private.with_login(private.url))), {})
