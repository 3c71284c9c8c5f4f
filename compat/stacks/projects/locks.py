"""The versions in a uv.lock, a poetry.lock or a pylock.toml. The project itself is left out, as uv leaves it out."""

import re
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from compat.model.errors import HarnessError, UsageError
from compat.model.files import read_text
from compat.model.runtimes import frameworks_in
from compat.stacks.projects.builds import requirement_in
from compat.stacks.projects.contents import Contents, python_for
from compat.stacks.uv import run_uv

NAMES = ("uv.lock", "poetry.lock", "pylock.toml")
Table = dict[str, Any]


def lock_of(project: Path) -> Path | None:
    """The one beside a pyproject.toml, or that of the uv workspace which it is a member of."""
    for folder in project.parent.parents:
        member = re.escape(project.parent.relative_to(folder).as_posix())
        lock = folder / "uv.lock"
        if lock.is_file() and re.search(rf'(?s)members = \[.*source = \{{ \w+ = "{member}" ', read_text(lock)):
            return lock
    return next((project.with_name(name) for name in NAMES if project.with_name(name).is_file()), None)


def read_lock(path: Path, data: Table, project: Path | None) -> Contents:
    try:
        if "lock-version" in data:
            return _standard(path, data)
        if isinstance(data.get("version"), int):
            return _uv(path, data, project or path.with_name("pyproject.toml"))
        if "python-versions" in str(data.get("metadata")):
            return _poetry(path, data)
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is incomplete or damaged ({error!r}); lock the project again") from error
    raise not_a_known_lock(path)


def check_fresh(lock: Path, locked: Iterable[str], wanted: Iterable[str]) -> None:
    versions: dict[str, list[str]] = defaultdict(list)
    for each in filter(None, map(requirement_in, locked)):
        versions[canonicalize_name(each.name)] += [specifier.version for specifier in each.specifier]
    for each in filter(None, map(requirement_in, wanted)):
        held = versions[canonicalize_name(each.name)]
        if held and not each.marker and not any(each.specifier.contains(v, prereleases=True) for v in held):
            raise UsageError(
                f"the project asks for {each}, but {lock} has {held[0]}. Lock it again, or give the lock as the stack"
            )


def not_a_known_lock(path: Path) -> UsageError:
    return UsageError(
        f"{path} is none of {', '.join(NAMES)}. Export it as a requirements file with the tool that wrote it, "
        "or give the bin/python of its environment"
    )


def _uv(path: Path, data: Table, project: Path) -> Contents:
    """As `uv sync` would install it. If that holds no framework, the first extra or group that does is added."""
    packages = data.get("package", [])
    place = project.parent.relative_to(path.parent).as_posix()
    root: Table = next((p for p in packages if place in (p["source"].get("editable"), p["source"].get("virtual"))), {})
    choices = [f"--extra={name}" for name in root.get("optional-dependencies", ())]
    choices += [f"--group={name}" for name in root.get("dev-dependencies", ())]
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as aside:
        folder = project.parent
        # One from an older commit has another name, or stands without its project.
        if path.name != "uv.lock" or not project.is_file():
            (folder := Path(aside)).joinpath("uv.lock").write_text(read_text(path), encoding="utf-8")
            if root:
                (folder / "pyproject.toml").write_text(f'[project]\nname = "{root["name"]}"\nversion = "0"\n')

        def exported(*options: str) -> list[str]:
            plain = ("--frozen", "--offline", "--no-hashes", "--no-header", "--no-annotate", "--no-emit-project")
            try:
                return run_uv("export", *plain, *options, "--python", sys.executable, cwd=folder).splitlines()
            except HarnessError as error:
                raise UsageError(f"{path} cannot be read; lock the project again. {error}") from error

        lines, notes = exported() if root else exported("--all-packages"), []
        for choice in () if _holds_a_framework(lines) else choices:
            if _holds_a_framework(more := exported(choice)):
                lines, notes = more, [f"it is taken with {choice.replace('=', ' ')}, without which it has no framework"]
                break
    indexes = _indexes(path, (package["source"].get("registry") for package in packages))
    python = python_for(path, data.get("requires-python", ""))
    return Contents((*indexes, *(_located(path, line) for line in lines)), python, tuple(notes))


def _standard(path: Path, data: Table) -> Contents:
    lines = []
    for package in data["packages"]:
        name, archive, vcs = package["name"], package.get("archive", {}), package.get("vcs", {})
        if local := package.get("directory", archive).get("path"):
            line = "" if local == "." else _located(path, f"./{local}" if local[0] not in "./" else local)
        elif vcs:
            line = _from_repository(name, vcs["type"], vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
        else:
            line = f"{name} @ {archive['url']}" if archive else f"{name}=={package['version']}"
        lines += [_marked(line, package.get("marker", ""))] if line else []
    indexes = _indexes(path, (package.get("index") for package in data["packages"]))
    return Contents((*indexes, *lines), python_for(path, data.get("requires-python", "")))


def _poetry(path: Path, data: Table) -> Contents:
    lines, packages = [], data.get("package", [])
    unmarked = Counter(package["name"] for package in packages if "markers" not in package)
    if twice := next((name for name, count in unmarked.items() if count > 1), None):
        raise UsageError(
            f"{path} has several versions of {twice}, and does not say which is for which system. "
            "Lock the project with Poetry 2, or give what `poetry export` writes"
        )
    for package in packages:
        name, source = package["name"], package.get("source", {})
        if source.get("type") in ("directory", "file"):
            line = _located(path, source["url"] if source["url"][0] in "./" else f"./{source['url']}")
        elif source.get("type") == "git":
            line = _from_repository(
                name, "git", source["url"], source["resolved_reference"], source.get("subdirectory")
            )
        else:
            line = f"{name} @ {source['url']}" if source.get("type") == "url" else f"{name}=={package['version']}"
        given = package.get("markers") or (
            [] if "none-any.whl" in str(package) else _markers_of_its_users(name, packages)
        )
        markers = list(given.values()) if isinstance(given, dict) else [given] if isinstance(given, str) else given
        lines.append(_marked(line, " or ".join(f"({marker})" for marker in markers)))
    indexes = _indexes(path, (p["source"]["url"] for p in packages if p.get("source", {}).get("type") == "legacy"))
    python = re.sub(r"^~?(3\.\d+)[.\d*]*$", r"==\1.*", data["metadata"]["python-versions"].replace("^", ">="))
    return Contents((*indexes, *lines), python_for(path, python))


def _markers_of_its_users(name: str, packages: list[Table]) -> list[str]:
    """Before Poetry 2, only the packages that need another say on which systems they do."""
    needs = [
        need
        for package in packages
        for other, given in package.get("dependencies", {}).items()
        if canonicalize_name(other) == canonicalize_name(name)
        for need in (given if isinstance(given, list) else [given])
    ]
    markers = [need.get("markers", "") if isinstance(need, dict) else "" for need in needs]
    is_by_system = all(re.search("platform|os_name", marker) for marker in markers)
    return list(dict.fromkeys(markers)) if is_by_system else []


def _marked(line: str, marker: str) -> str:
    """Every extra and group counts as chosen."""
    chosen = r"""extra *== *["'][^"']*["']|["'][^"']*["'] +in +(extras|dependency_groups)"""
    marker = re.sub(chosen, "python_version >= '3'", marker)
    return f"{line} ; {marker}" if marker else line


def _from_repository(name: str, kind: str, url: str, commit: str, subdirectory: str | None) -> str:
    return f"{name} @ {kind}+{url}@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _located(lock: Path, line: str) -> str:
    """A path in a lock is relative to it."""
    if not (match := re.fullmatch(r"(-e )?([./].*?)( ; .*)?", line)):
        return line
    if not (path := (lock.parent / match[2]).resolve()).exists():
        raise UsageError(f"{lock} names {match[2]}, which is not there; give the lock in a checkout of its project")
    return f"{match[1] or ''}{path.as_uri()}{match[3] or ''}"


def _indexes(lock: Path, places: Iterable[str | None]) -> Iterator[str]:
    """Without its own index, a private package would be looked for under its name on the public one."""
    for place in dict.fromkeys(filter(None, places)):
        if "://" not in place:
            folder = (lock.parent / place).resolve()
            yield f"--{'find-links' if any(folder.glob('*.whl')) else 'extra-index-url'} {folder.as_uri()}"
        elif not re.match(r"https://pypi\.org/", place):
            yield f"--extra-index-url {place}"


def _holds_a_framework(lines: Iterable[str]) -> bool:
    return bool(frameworks_in([requirement.name for line in lines if (requirement := requirement_in(line))]))
