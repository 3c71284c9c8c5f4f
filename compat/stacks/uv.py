"""Find a Python, resolve and install a stack with uv, and tell a broken stack from a broken machine."""

import ast
import contextlib
import functools
import itertools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from compat.model.errors import HarnessError, UsageError
from compat.model.files import cache_directory, read_text, revise, write_text
from compat.model.libraries import libraries
from compat.model.secrets import has_secret_address, note_variables, redact, reveal, secret_variables
from compat.stacks.catalog import Stack, as_pins, end_of, exact_versions, package_name, public_versions
from compat.stacks.indexes import PUBLIC, index_variables, indexes, settings_folder
from compat.stacks.origins import file_urls, located_requirements, project_options, spare_files, with_origins_applied
from compat.stacks.requirements import DRIVER, lines_of, requirement_in, with_constraints

RESOLVE_SECONDS, INSTALL_SECONDS = 600, 7200
STACK_ERROR = re.compile(r"No solution found|Failed to build|doesn't have a source distribution or wheel")
INPUT_ERROR = re.compile(
    r"Couldn't parse requirement|Unexpected '.+', expected|Error parsing included file|Distribution not found at"
    r"|File not found|does not appear to be a Python project|Failed to parse: `|Unsupported editable|Invalid URL in"
)
UNDATED = re.compile(r"`(.+?)-\d[^`]*` is missing an upload date")
MACHINE_ERROR = re.compile(r"Failed to fetch|error sending request|network was disabled|No space left|\b40[13] [A-Z]")


class BrokenStackError(Exception):
    """The stack does not resolve or import. That is a result, so it ends no command."""

    def __init__(self, message: str, undated: Collection[str] = ()) -> None:
        super().__init__(redact(message))
        self.undated = frozenset(undated)  # the packages whose files uv passed over for lack of a date


@dataclass(frozen=True)
class _Output:
    output: str
    undated: tuple[str, ...]
    asked: str  # the lines that uv was given


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, str]
    download_bytes: int
    # This identifies the code of each package for which a name and a version do not, such as one from a URL.
    sources: dict[str, str] = field(default_factory=dict)
    # The local projects that are installed as copies, which go stale when their code changes.
    copied: dict[str, Path] = field(default_factory=dict)
    undated: tuple[str, ...] = ()  # the packages to which the stack's date could not be applied
    located: tuple[str, ...] = ()


def run_uv(
    *arguments: str | Path, cwd: Path | None = None, stdin: str = "", variables: Mapping[str, str] | None = None
) -> str:
    command = [find_uv_bin(), "--color", "never", "--no-progress", *arguments]
    env = {**os.environ, "UV_NO_WRAP": "1", **(variables or {})}  # a URL that is cut in two would not be redacted
    limit = RESOLVE_SECONDS if "compile" in arguments else INSTALL_SECONDS
    try:
        done = subprocess.run(
            command, input=stdin, cwd=cwd, env=env, capture_output=True, text=True, errors="replace", timeout=limit
        )
    except subprocess.TimeoutExpired:
        raise HarnessError(f"uv {arguments[0]} {arguments[1]} did not finish in {limit // 60} minutes") from None
    if done.returncode == 0:
        return done.stdout
    message = redact(done.stderr[max(0, done.stderr.find("error:")) :])
    message = " ".join(re.sub(r"[─-╿▶\u00d7]", " ", message).split())
    reason, is_the_machine = message.removeprefix("error: "), MACHINE_ERROR.search(message)
    if INPUT_ERROR.search(message) and not is_the_machine:
        raise UsageError(f"{reason}. Mend that, or give the bin/python of your environment")
    if STACK_ERROR.search(message) and not is_the_machine:
        raise BrokenStackError(reason, [canonicalize_name(name) for name in UNDATED.findall(done.stderr)])
    raise HarnessError(f"uv failed: {message or f'status {done.returncode}'}")


def resolve(stack: Stack, python: Path, constraints: Sequence[str] = (), without: Collection[str] = ()) -> Resolution:
    """Return what an install of the stack's base would bring, apart from the packages `without`."""
    answer = _run_on(stack, "compile", python, ["--format", "pylock.toml"], constraints)
    packages = [each for each in tomllib.loads(answer.output).get("packages", []) if each["name"] not in without]
    base = _working_folder(stack)
    folders = {each["name"]: each["directory"] for each in packages if "directory" in each}
    return Resolution(
        {package["name"]: package.get("version", "local") for package in packages},
        sum(max((wheel.get("size", 0) for wheel in package.get("wheels", [])), default=0) for package in packages),
        {package["name"]: source for package in packages if (source := _source(package, base))},
        {name: (base / each["path"]).resolve() for name, each in folders.items() if not each.get("editable")},
        answer.undated,
        tuple(located_requirements(stack, packages, answer.asked, python, base)),
    )


def _source(package: dict[str, Any], base: Path) -> str:
    if folder := package.get("directory"):
        return f"{(base / folder['path']).resolve()} {folder.get('editable', False)}"
    files = [*package.get("wheels", []), package.get("sdist", {})]
    local = [file for file in files if "path" in file or file.get("url", "").startswith("file:")]
    origins = [package[kind] for kind in ("vcs", "archive") if kind in package] or local
    if origins:
        return json.dumps(origins, default=str)
    # Two indexes can hold different code under one name and version.
    url = next((file["url"] for file in files if "url" in file), "")
    return "" if PUBLIC.match(url) else redact(url)


def _working_folder(stack: Stack) -> Path:
    """Return the folder in which uv runs, from which it reads and writes relative paths."""
    return stack.requirements.parent if stack.requirements and not stack.stands_alone else settings_folder()


def install(stack: Stack, python: Path, rebuild: Iterable[str]) -> None:
    """Install a stack's base. `rebuild` names the local projects, which uv would otherwise take from its cache."""
    _run_on(stack, "install", python, [f"--reinstall-package={name}" for name in rebuild])
    for record in python.parent.parent.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        data = json.loads(read_text(record))
        if not data["url"].startswith("file:") and (url := redact(data["url"])) != data["url"]:
            write_text(record, json.dumps(data | {"url": url}))


def install_exactly(stack: Stack, versions: Mapping[str, str], python: Path) -> None:
    """Install these versions for a stack's layer, and nothing that they depend on."""
    _pip(revise(stack, pins=as_pins(versions)), "install", [*_links(), "--no-deps", "--python", python], "")


@contextlib.contextmanager
def temporary_download_cache() -> Iterator[None]:
    """Delete afterwards what uv downloads meanwhile, in any thread. The user's own cache is not touched."""
    before = os.environ.get("UV_CACHE_DIR")
    cache_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="downloads-", dir=cache_directory()) as os.environ["UV_CACHE_DIR"]:
        try:
            yield
        finally:
            del os.environ["UV_CACHE_DIR"]
            os.environ.update({"UV_CACHE_DIR": before} if before else {})


def sync(versions: Mapping[str, str], python: Path, cache: Path) -> None:
    """Make an environment hold exactly these versions, and leave no download in the cache."""
    options = [*_links(), *_backend(), *_wheels_only(), "--cache-dir", str(cache), "--python", str(python)]
    try:
        pins = "\n".join(as_pins(versions))
        run_uv("pip", "sync", *options, "--allow-empty-requirements", "-", stdin=pins, cwd=settings_folder())
    finally:
        prune(cache)


def prune(cache: Path) -> None:
    """Delete the downloads in a cache of uv's. The wheels that it had to build stay."""
    run_uv("cache", "prune", "--ci", "--cache-dir", cache)


def nearest_resolution(stack: Stack, preferring: Mapping[str, str]) -> Resolution:
    """Resolve a base as `versions_of` does. A build of torch for another device needs none of the usual drivers."""
    versions = versions_of(stack, preferring).items()
    return Resolution({name: version for name, version in versions if not (_backend() and DRIVER.fullmatch(name))}, 0)


def versions_of(stack: Stack, preferring: Mapping[str, str] | None = None) -> dict[str, str]:
    """Resolve a base with the index alone, without local wheels. A preferred version moves only if it must."""
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        Path(folder, "near.txt").write_text("\n".join(as_pins(preferring or {})))
        options: list[str | Path] = ["--no-header", "--no-annotate", "--output-file", Path(folder, "near.txt")]
        options += ["--python", sys.executable, *(["--python-version", stack.python] if stack.python else [])]
        lines = _pip(stack, "compile", options, "", False).output.splitlines()
    return public_versions(exact_versions(lines))


def portable_pins(stack: Stack, requirements: Sequence[str]) -> list[str]:
    """Return the lines of a lock, as of the stack's date. They are the same on every machine."""
    options = ["--no-config", "--no-header", "--no-annotate", "--python-platform", "x86_64-manylinux_2_28"]
    options += ["--python-version", str(stack.python), *date_options(stack)]
    return run_uv("pip", "compile", *options, "-", stdin="\n".join(requirements)).split()


def date_options(stack: Stack) -> list[str]:
    options = [f"--exclude-newer={stack.cutoff}"] if stack.cutoff else []
    return options + [f"--exclude-newer-package={name}={end_of(day)}" for name, day in stack.later.items()]


def sources() -> list[str]:
    """Return all that decides where packages come from."""
    return [*indexes(), *_links(), *_backend()]


def _wheels_only() -> list[str]:
    """Return the options that forbid a build from source, except for a library that publishes no wheel."""
    return [
        "--only-binary=:all:",
        *(f"--no-binary={name}" for name, each in libraries().items() if each.is_source_only),
    ]


def _links() -> list[str]:
    return [f"--find-links={folder}" for folder in pip_wheel_folders()]


def _backend() -> list[str]:
    return [f"--torch-backend={backend}"] if (backend := os.environ.get("CKPT_COMPAT_TORCH_BACKEND")) else []


def _run_on(stack: Stack, command: str, python: Path, options: list[str], constraints: Sequence[str] = ()) -> _Output:
    """Run `uv pip` on the stack, with its lock or its date, and with each package taken from its origin."""
    arguments: list[str | Path] = [*_links(), *options, "--python", python]
    stack = with_origins_applied(stack, python, functools.partial(_files_on, stack, python))
    if stack.lock:
        if not stack.lock.exists():
            raise UsageError(f"stack {stack.label} has no lock; run `ckpt-compat lock {stack.label}`")
        return _pip(stack, command, arguments, "\n".join([stack.lock.read_text(), *constraints]))
    spare = "\n".join([*constraints, *(f"{name} @ {url}" for name, url in spare_files(stack, python).items() if url)])
    dated = ""
    if (_links() or _backend()) and stack.cutoff:
        # A local wheel has no date, and nor has every file on PyTorch's index. The usual index decides, if it can.
        with contextlib.suppress(BrokenStackError):
            pinned = _pip(stack, "compile", ["--no-header", "--no-annotate", "--python", python], spare, False).output
            dated = "\n".join(line for line in pinned.splitlines() if "==" in line)
    return _pip(stack, command, arguments, f"{spare}\n{dated}".strip())


def _pip(stack: Stack, command: str, options: list[str | Path], constraints: str, backend: bool = True) -> _Output:
    """Run `uv pip`. A lock goes in as constraints, so that a CPU build of torch gets none of its CUDA packages."""
    if backend and _backend():
        options += [*_backend(), *(["--exclude-newer-package=torch=false"] if constraints and not stack.lock else [])]
    if not stack.lock:
        # Building an old release from source takes many minutes, and would not be what its users had.
        options += date_options(stack)
        if stack.pins and not stack.extras:
            options += _wheels_only()
    if stack.stands_alone:
        # The lock decides these. A local project's other sources still hold, as for what its build needs.
        locked = {each.name for each in map(requirement_in, stack.lines) if each} | {o.package for o in stack.origins}
        options += [f"--no-sources-package={name}" for name in sorted(locked)]
    files = [stack.requirements] if stack.requirements and not (stack.lines or stack.stands_alone) else []
    for source in ("-", *map(str, files)):
        options += ["--requirements", source] if command == "install" else [source]
    lines = "\n".join([*stack.pins, *stack.lines, *map(_requirement_line, stack.extras)])
    overrides = "\n".join(stack.overrides)
    every_line = with_constraints([*lines.splitlines(), *(line for file in files for line in lines_of(file))])
    every_line += (project := project_options(stack, stack.lines))
    variables = _secrets(stack, "\n".join([lines, overrides, constraints, *project])) | index_variables(every_line)
    options += _cache_options([*every_line, constraints])
    excludes = "\n".join(origin.package for origin in stack.origins if not origin.files)
    # A build takes a locked private package from its origin too.
    located = (line for line in (*stack.overrides, *constraints.splitlines()) if " @ " in line)
    private = [re.sub(r"^([\w.-]+)\[.*?\]", r"\1", line) for line in located]

    def attempt(chosen: Iterable[str], undated: Iterable[str]) -> str:
        given = [*options, *(f"--exclude-newer-package={name}=false" for name in undated)]
        texts = {"constraints": "\n".join([constraints, *chosen]), "overrides": overrides, "excludes": excludes}
        texts["build-constraints"] = "\n".join(private)
        with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
            for name, text in texts.items():
                Path(folder, f"{name}.txt").write_text(text, encoding="utf-8")
                given += [f"--{name}", Path(folder, f"{name}.txt").as_uri()]  # uv splits these options at spaces
            return run_uv("pip", command, *given, stdin=lines, cwd=_working_folder(stack), variables=variables)

    choices = itertools.product(*stack.alternatives)
    chosen, undated = next(choices), list[str]()
    while True:
        try:
            return _Output(attempt(chosen, undated), tuple(undated), "\n".join([*every_line, constraints]))
        except BrokenStackError as error:
            # A user's own index often gives no dates. A stack of ours is nothing without them.
            if stack.requirements and error.undated.difference(undated):
                undated += sorted(error.undated.difference(undated))
            elif not (chosen := next(choices, ())):
                raise


def _cache_options(lines: Collection[str]) -> list[str]:
    """Switch off uv's cache if an address holds a secret, since the cache keeps the address of each download."""
    addresses = "\n".join([*lines, *_links()])
    note_variables(addresses)
    return ["--no-cache"] if has_secret_address(addresses) else []


def _secrets(stack: Stack, text: str) -> dict[str, str]:
    """Return the variables that uv needs for this text. It fills them in, so no file or command line holds them."""
    values = secret_variables(text)
    # Without its login, an index may say that it lacks a package, and uv would then ask the public one.
    if name := next((name for name, value in values.items() if value is None), None):
        line = next(line for line in text.splitlines() if f"${{{name}}}" in line)
        raise UsageError(
            f"stack {stack.label} needs a password or a token, which a plan does not hold, for {line}. "
            f"Set the variable {name}, or give the same file, --config or --with as when the plan was made"
        )
    return {name: str(value) for name, value in values.items()}


def _files_on(stack: Stack, python: Path, index: str, requirements: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Return the URLs of each requirement's files on this index. uv asks no other, since the index is explicit."""
    _secrets(stack, index)
    parts = urlsplit(reveal(index))
    login = {"USERNAME": parts.username, "PASSWORD": parts.password}
    variables = {f"UV_INDEX_CKPT_COMPAT_{name}": unquote(value) for name, value in login.items() if value}
    is_flat = parts.scheme == "file" and any(Path(url2pathname(parts.path)).glob("*.whl"))
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    project = [
        f"project = {{name = 'ckpt-compat-stack', version = '0', dependencies = {json.dumps(list(requirements))}}}",
        f"[[tool.uv.index]]\nname = 'ckpt-compat'\nurl = {json.dumps(url)}\nexplicit = true",
        f"format = '{'flat' if is_flat else 'simple'}'\n[tool.uv.sources]",
        *(f"'{package_name(each)}' = {{index = 'ckpt-compat'}}" for each in requirements),
    ]
    options: list[str | Path] = ["--no-deps", "--format", "pylock.toml", "--python", python]
    options += _cache_options([index])
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        write_text(file := Path(folder, "pyproject.toml"), "\n".join(project))
        variables["UV_NO_SOURCES"] = "false"
        try:
            found = run_uv("pip", "compile", *options, file, cwd=settings_folder(), variables=variables)
        except BrokenStackError as error:  # uv says the same of an index that refuses us
            raise UsageError(
                f"{stack.requirements} takes packages from {url}, which lacks one or wants a login. Give that in "
                f".netrc, or in uv's or Poetry's variables for the index. {error}"
            ) from error
    return {package["name"]: file_urls(package, settings_folder()) for package in tomllib.loads(found)["packages"]}


def _requirement_line(extra: str) -> str:
    """Make a local project editable, so that a cached environment runs today's code."""
    path = Path(extra)
    return f"{'-e ' * path.is_dir()}{path.as_uri()}" if path.is_absolute() else extra


@functools.cache
def pip_wheel_folders() -> list[str]:
    """Return the `find-links` that pip would use, if they exist. uv reads its own settings but not pip's."""
    links = os.environ.get("PIP_FIND_LINKS", "")
    if not links:
        # A virtual environment made by uv has no pip, but the Python under it usually has.
        base = getattr(sys, "_base_executable", sys.executable)
        with contextlib.suppress(OSError):
            listing = subprocess.run([base, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
            links = " ".join(map(ast.literal_eval, re.findall(r"^\w+\.find-links=(.*)$", listing, re.M)))
    folders = [link if "://" in link else str(Path(link).resolve()) for link in links.split()]
    # An option on the command line would hide uv's own variable.
    own = [link for link in os.environ.get("UV_FIND_LINKS", "").split(",") if link] if folders else []
    return [folder for folder in folders if "://" in folder or Path(folder).exists()] + own


def find_python(version: str | None) -> Path:
    """Try our own interpreter, PATH, pyenv, and then uv, which may download one."""
    if version is None or _matches(platform.python_version(), version):
        return Path(sys.executable)
    for candidate in _installed_pythons(version):
        # A pyenv shim is on PATH for every version, and fails for those that are not active.
        answer = subprocess.run([candidate, "--version"], capture_output=True, text=True)
        if answer.returncode == 0 and _matches(answer.stdout.removeprefix("Python ").strip(), version):
            return candidate
    for steps in ([], ["install", "--no-bin", version]):
        try:
            if steps:
                run_uv("python", *steps)
            return Path(run_uv("python", "find", "--no-project", version).strip())
        except HarnessError:
            continue
    raise HarnessError(
        f"Python {version} is not on PATH or in pyenv, and uv could not download it. "
        f"Install it with `uv python install {version}`, `pyenv install {version}` or your package manager"
    )


def _installed_pythons(version: str) -> Iterator[Path]:
    minor = ".".join(version.split(".")[:2])
    if found := shutil.which(f"python{minor}"):
        yield Path(found)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{minor}.*/bin/python"), reverse=True)


def _matches(full: str, wanted: str) -> bool:
    return f"{full}.".startswith(f"{wanted}.")
