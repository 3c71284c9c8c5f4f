"""Read the versions and origins in a uv.lock, a poetry.lock or a pylock.toml, without the project itself."""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from compat.model.errors import HarnessError, UsageError
from compat.model.files import read_text
from compat.model.runtimes import frameworks_in
from compat.stacks.catalog import Origin
from compat.stacks.indexes import is_public
from compat.stacks.origins import file_urls
from compat.stacks.requirements import ProjectRequirements, name_in, python_for, requirement_in, versions_in
from compat.stacks.uv import run_uv

NAMES = ("uv.lock", "poetry.lock", "pylock.toml")
Table = dict[str, Any]


def lock_of(project: Path) -> Path | None:
    """Return the lock beside a pyproject.toml, or that of the uv workspace which it is a member of."""
    for folder in project.parent.parents:
        member = re.escape(project.parent.relative_to(folder).as_posix())
        lock = folder / "uv.lock"
        if lock.is_file() and re.search(rf'(?s)members = \[.*source = \{{ \w+ = "{member}" ', read_text(lock)):
            return lock
    beside = {path.name.lower(): path for path in sorted(project.parent.iterdir()) if path.is_file()}
    return next((beside[name] for name in NAMES if name in beside), None)


def read_lock(path: Path, data: Table, project: Path | None) -> ProjectRequirements:
    try:
        if "lock-version" in data:
            return _read_pylock(path, data)
        if isinstance(data.get("version"), int):
            return _read_uv_lock(path, data, project or path.with_name("pyproject.toml"))
        if "python-versions" in str(data.get("metadata")):
            return _read_poetry_lock(path, data)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path} is incomplete or damaged ({error!r}); lock the project again") from error
    raise not_a_known_lock(path)


def check_fresh(lock: Path, locked: Iterable[str], wanted: Iterable[str]) -> None:
    versions = versions_in(locked)
    for each in filter(None, map(requirement_in, wanted)):
        held = [version for name, version in versions if name == canonicalize_name(each.name)]
        if held and not each.marker and not any(each.specifier.contains(v, prereleases=True) for v in held):
            raise UsageError(
                f"the project asks for {each}, but {lock} has {held[0]}. Lock it again, or give the lock as the stack"
            )


def not_a_known_lock(path: Path) -> UsageError:
    return UsageError(
        f"{path} is none of {', '.join(NAMES)}. Export it as a requirements file with the tool that wrote it, "
        "or give the bin/python of its environment"
    )


def _read_uv_lock(path: Path, data: Table, project: Path) -> ProjectRequirements:
    """Read what `uv sync` would install. If that holds no framework, add the first extra or group that does."""
    packages = data.get("package", [])
    place = project.parent.relative_to(path.parent).as_posix()
    root: Table = next((p for p in packages if place in (p["source"].get("editable"), p["source"].get("virtual"))), {})
    choices = [f"--extra={name}" for name in root.get("optional-dependencies", ())]
    choices += [f"--group={name}" for name in root.get("dev-dependencies", ())]
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as aside:
        folder = project.parent
        # One from an older commit has another name, or stands without its project.
        if (path.name, project.name) != ("uv.lock", "pyproject.toml") or not project.is_file():
            (folder := Path(aside)).joinpath("uv.lock").write_text(read_text(path), encoding="utf-8")
            if root:
                (folder / "pyproject.toml").write_text(f'[project]\nname = "{root["name"]}"\nversion = "0"\n')

        def export(*options: str) -> list[str]:
            plain = ("--frozen", "--offline", "--no-hashes", "--no-header", "--no-annotate", "--no-emit-project")
            try:
                return run_uv("export", *plain, *options, "--python", sys.executable, cwd=folder).splitlines()
            except HarnessError as error:
                raise UsageError(f"{path} cannot be read; lock the project again. {error}") from error

        lines, notes = export() if root else export("--all-packages"), []
        for choice in () if _holds_a_framework(lines) else choices:
            if _holds_a_framework(more := export(choice)):
                lines, notes = more, [f"it is taken with {choice.replace('=', ' ')}, without which it has no framework"]
                break
    names, versions = set(map(name_in, lines)), versions_in(lines)
    origins = [
        _origin(path, package, " or ".join(f"({each})" for each in package.get("resolution-markers", ())), index)
        for package in packages
        if (index := package["source"].get("registry"))
        # One that is not installed keeps its origin, in case --with asks for it.
        and (package["name"] not in names or (package["name"], package["version"]) in versions)
    ]
    python = python_for(path, data.get("requires-python", ""))
    located, indexes = tuple(_with_absolute_path(path, line) for line in lines), _shared_indexes(packages)
    return ProjectRequirements(located, python, tuple(notes), tuple(filter(None, origins)), indexes=indexes)


def _shared_indexes(packages: list[Table]) -> tuple[str, ...]:
    """Return an option for each private index that served a package which no project tied to it."""
    stated = [package.get("metadata", {}) for package in packages]
    groups = [g for each in stated for g in (each.get("requires-dist", ()), *each.get("requires-dev", {}).values())]
    tied = {need["name"] for group in groups for need in group if "index" in need}
    used = dict.fromkeys(p["source"].get("registry", "") for p in packages if p["name"] not in tied)
    return tuple(f"--extra-index-url {url}" for url in used if "://" in url and not is_public(url))


def _read_pylock(path: Path, data: Table) -> ProjectRequirements:
    """Read it ourselves: uv installs a pylock.toml only whole and alone, and `packaging` refuses one without hashes."""
    lines, origins = [], []
    for package in data["packages"]:
        name, marker = package["name"], package.get("marker", "")
        if folder := package.get("directory"):
            line = _from_folder(path, Path(folder["path"], folder.get("subdirectory", "")), folder.get("editable"))
        elif vcs := package.get("vcs"):
            url = vcs.get("url") or _local_url(path, vcs["path"])
            line = _from_repository(name, vcs["type"], url, vcs["commit-id"], vcs.get("subdirectory"))
        elif archive := package.get("archive"):
            url = _local_url(path, archive["path"]) if "path" in archive else archive["url"]
            line = _from_archive(name, url, archive.get("subdirectory"), archive.get("hashes", {}).get("sha256"))
        else:
            line = f"{name}=={package['version']}"
            origins.append(_origin(path, package, marker, package.get("index", "")))
        lines += [_with_marker(line, marker)] if line else []
    python = python_for(path, data.get("requires-python", ""))
    return ProjectRequirements(tuple(lines), python, origins=tuple(filter(None, origins)))


def _read_poetry_lock(path: Path, data: Table) -> ProjectRequirements:
    lines, origins, packages = [], [], data.get("package", [])
    unmarked = Counter(package["name"] for package in packages if "markers" not in package)
    if twice := next((name for name, count in unmarked.items() if count > 1), None):
        raise UsageError(
            f"{path} has several versions of {twice}, and does not say which is for which system. "
            "Lock the project with Poetry 2, or give what `poetry export` writes"
        )
    for package in packages:
        name, source = package["name"], package.get("source", {})
        kind, within = source.get("type"), source.get("subdirectory")
        if kind == "directory":
            line = _from_folder(path, Path(source["url"]), package.get("develop"))
        elif kind == "git":
            line = _from_repository(name, "git", source["url"], source["resolved_reference"], within)
        elif kind in ("file", "url"):
            line = _from_archive(name, source["url"] if kind == "url" else _local_url(path, source["url"]), within)
        else:
            line = f"{name}=={package['version']}"
        is_portable = "none-any.whl" in str(package)
        given = package.get("markers") or ([] if is_portable else _markers_of_its_users(name, packages))
        markers = list(given.values()) if isinstance(given, dict) else [given] if isinstance(given, str) else given
        marker = " or ".join(f"({each})" for each in markers)
        lines += [_with_marker(line, marker)] if line else []
        if kind == "legacy":
            origins.append(_origin(path, package, marker, source["url"], source.get("reference", "")))
    python = python_for(path, data["metadata"]["python-versions"])
    return ProjectRequirements(tuple(lines), python, origins=tuple(filter(None, origins)))


def _origin(lock: Path, package: Table, marker: str, index: str, index_name: str = "") -> Origin | None:
    """Return a package's origin, or None if it is the public index, whose files may come through any mirror."""
    index = index if "://" in index or not index else (lock.parent / index).resolve().as_uri()
    # In a uv.lock, a file's path starts at its index.
    base = lock.parent / package["source"]["registry"] if "source" in package and not index_name else lock.parent
    files = file_urls(package, base)
    if all(map(is_public, filter(None, (index, *files)))):
        return None
    return Origin(
        package=canonicalize_name(package["name"]),
        version=package["version"],
        marker=marker and str(Marker(_with_every_extra(marker))),
        index=index,
        index_name=index_name,
        files=files,
    )


def _markers_of_its_users(name: str, packages: list[Table]) -> list[str]:
    """Return the systems on which other packages need this one. Before Poetry 2, a lock says no more than that."""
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


def _with_marker(line: str, marker: str) -> str:
    return f"{line} ; {_with_every_extra(marker)}" if marker else line


def _with_every_extra(marker: str) -> str:
    """Rewrite a marker so that every extra and group counts as chosen."""
    chosen = r"""extra *== *["'][^"']*["']|["'][^"']*["'] +in +(extras|dependency_groups)"""
    return re.sub(chosen, "python_version >= '3'", marker)


def _from_folder(lock: Path, folder: Path, editable: bool | None) -> str:
    """Return the line for a local project, or an empty one for the lock's own project."""
    return "" if folder == Path() else f"{'-e ' if editable else ''}{_local_url(lock, str(folder))}"


def _from_repository(name: str, kind: str, url: str, commit: str, subdirectory: str | None) -> str:
    url = url if "://" in url else f"ssh://{url.replace(':', '/', 1)}"  # git's short form, git@host:path
    return _from_archive(name, f"{kind}+{url.removeprefix(f'{kind}+')}@{commit}", subdirectory)


def _from_archive(name: str, url: str, subdirectory: str | None, sha256: str | None = None) -> str:
    if subdirectory and url.startswith("file:"):
        raise UsageError(f"uv cannot build {name} from a subdirectory of the local archive {url}; lock its folder")
    fields = "&".join(f"{key}={value}" for key, value in (("subdirectory", subdirectory), ("sha256", sha256)) if value)
    return f"{name} @ {url}{'&' if '#' in url else '#'}{fields}" if fields else f"{name} @ {url}"


def _with_absolute_path(lock: Path, line: str) -> str:
    """Turn a path in a lock, which is relative to that lock, into a URL."""
    if not (match := re.fullmatch(r"(-e )?([./].*?)( ; .*)?", line)):
        return line
    return f"{match[1] or ''}{_local_url(lock, match[2])}{match[3] or ''}"


def _local_url(lock: Path, place: str) -> str:
    if not (path := (lock.parent / place).resolve()).exists():
        raise UsageError(f"{lock} names {place}, which is not there; give the lock in a checkout of its project")
    return path.as_uri()


def _holds_a_framework(lines: Iterable[str]) -> bool:
    return bool(frameworks_in(set(map(name_in, lines))))
