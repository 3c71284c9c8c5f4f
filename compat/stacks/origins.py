"""Make each package of a lock come from where the lock says.

uv's options can only add an index for all packages. So a package with an origin is asked for by the URL of one file.
"""

import platform
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging import tags
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.secrets import URL, conceal, conceal_again
from compat.stacks.catalog import Origin, Stack
from compat.stacks.indexes import has_own_indexes, is_public, with_login
from compat.stacks.requirements import name_in, name_with_extras, requirement_in

# It takes an index and some requirements, and returns the URLs of the files that it has for each package.
FindFiles = Callable[[str, Collection[str]], Mapping[str, Sequence[str]]]


def file_urls(package: Mapping[str, Any], base: Path) -> tuple[str, ...]:
    """Return the URLs, with their hashes, of the files that a uv.lock or a pylock.toml lists for a package."""
    urls = []
    for file in filter(None, [*package.get("wheels", ()), package.get("sdist")]):
        url = (base / file["path"]).resolve().as_uri() if "path" in file else file["url"]
        digest = file.get("hashes", {}).get("sha256") or file.get("hash", "").partition("sha256:")[2]
        urls.append(f"{url.partition('#')[0]}#sha256={digest}" if digest else url)
    return tuple(urls)


def with_origins_applied(stack: Stack, python: Path, find_files: FindFiles) -> Stack:
    """Return the stack with URLs in place of versions. The origins that remain are those that it does not ask for."""
    if not (stack.requirements and stack.stands_alone):
        return stack
    folders = [*stack.requirements.parents, Path.cwd()]
    stack = revise(stack, lines=[with_login(line, folders) for line in stack.lines])
    if not stack.origins:
        return stack
    version = _version_of(python)
    origins = {o.package: o for o in stack.origins if not o.marker or Marker(o.marker).evaluate(_markers(version))}
    asked = defaultdict(list)
    for each in filter(None, map(requirement_in, (*stack.lines, *stack.extras))):
        if (name := canonicalize_name(each.name)) in origins and holds_under(each, version):
            asked[name].append(each)
    wanted = {name: _merge_requirements(some) for name, some in asked.items() if not any(each.url for each in some)}
    urls = _choose_urls({origins[name]: wanted[name] for name in wanted}, version, folders, find_files)
    placed = [f"{name_with_extras(each)} @ {urls[name]}" for name, each in wanted.items()]
    return revise(
        stack,
        lines=[line for line in stack.lines if name_in(line) not in wanted] + placed,
        overrides=[line for line in stack.overrides if name_in(line) not in wanted] + placed,
        origins=[origin for name, origin in origins.items() if name not in asked],
    )


def project_options(stack: Stack, lines: Iterable[str]) -> list[str]:
    """Return the project's index options if an extra, or the build of one of these lines, may need more packages."""
    places = (line for line in lines if "://" in line and not line.startswith("--"))
    is_closed = stack.stands_alone and not stack.extras and all(re.search(r"\.whl\b", line) for line in places)
    if is_closed or not stack.requirements:
        return []
    return [with_login(line, [*stack.requirements.parents, Path.cwd()]) for line in stack.indexes]


def spare_files(stack: Stack, python: Path) -> dict[str, str | None]:
    """Return the lock's file of each package with an origin, in case that another package needs it."""
    if not (stack.origins and stack.requirements):
        return {}
    select, folders = file_selector(_version_of(python)), [*stack.requirements.parents, Path.cwd()]
    files = {origin: select(origin.files) or next(iter(origin.files), None) for origin in stack.origins}
    return {
        origin.package: url and _with_login_of(with_login(origin.index, folders, origin.index_name), url, folders)
        for origin, url in files.items()
    }


def located_requirements(
    stack: Stack, packages: Iterable[Mapping[str, Any]], asked: str, python: Path, base: Path
) -> Iterator[str]:
    """Yield `name @ URL` for each resolved package that its name alone might not find, or might find elsewhere.

    Without a lock, the others are given by their versions. A line of `asked` is kept where it has the URL,
    since uv's answer leaves logins out.
    """
    given = {canonicalize_name(r.name): r for r in map(requirement_in, asked.splitlines()) if r and r.url}
    is_open = bool(stack.requirements) and not stack.stands_alone
    by_settings = is_open and (has_own_indexes(base) or bool(re.search(r"^-(r|c|-req|-con).*://", asked, re.M)))
    select = file_selector(_version_of(python) if by_settings else platform.python_version())
    for package in packages:
        place = package.get("directory") or package.get("vcs") or package.get("archive") or {}
        url = (base / place["path"]).resolve().as_uri() if "path" in place else place.get("url")
        if "vcs" in package:
            url = f"{place['type']}+{url}@{place['commit-id']}"
        if within := place.get("subdirectory"):
            url = f"{url}#subdirectory={within}"
        elif digest := place.get("hashes", {}).get("sha256"):
            url = f"{url}#sha256={digest}"
        if not place and by_settings and not all(map(is_public, files := file_urls(package, base))):
            url = select(files) or files[0]
        if (line := given.get(name := package["name"])) and place and not line.marker:
            yield conceal(str(line), stack.requirements)
        elif url:
            yield f"{name} @ {conceal_again(with_login(url, [base]), asked)}"
        elif is_open:
            yield f"{name}=={package['version'].partition('+')[0]}"


def holds_under(requirement: Requirement, python: str) -> bool:
    return not requirement.marker or requirement.marker.evaluate(_markers(python))


def _markers(python: str) -> dict[str, str]:
    return {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}


def _choose_urls(
    wanted: Mapping[Origin, Requirement], python: str, folders: Sequence[Path], find_files: FindFiles
) -> dict[str, str]:
    """Choose a file for each package: one that the lock lists, or else one that its index has."""
    select = file_selector(python)
    indexes = {key: with_login(key[0], folders, key[1]) for key in {(o.index, o.index_name) for o in wanted}}
    urls, unlisted = {}, defaultdict(list)
    for origin, requirement in wanted.items():
        index = indexes[origin.index, origin.index_name]
        if requirement.specifier.contains(origin.version, prereleases=True) and (url := select(origin.files)):
            urls[origin.package] = _with_login_of(index, url, folders)
        elif index:
            # An extra that gives no version gets the lock's.
            unlisted[index].append(f"{origin.package}{requirement.specifier or f'=={origin.version}'}")
        else:
            raise UsageError(f"the lock has no file of {requirement} for Python {python} here, and names no index")
    for index, requirements in unlisted.items():
        for name, files in find_files(index, requirements).items():
            urls[name] = _with_login_of(index, select(files) or files[0], folders)
    return urls


def _with_login_of(index: str, url: str, folders: Sequence[Path]) -> str:
    """Add the index's login to a URL, but only to one on the index's own host."""
    ours, theirs = URL.match(index), URL.match(url)
    if ours and theirs and ours["login"] and not theirs["login"]:
        host = f"{ours['scheme']}{ours['place'].partition('/')[0]}/"
        if url.startswith(host):
            return conceal(url.replace("://", f"://{ours['login']}@", 1))
    return with_login(url, folders)


def file_selector(python: str) -> Callable[[Iterable[str]], str | None]:
    """Return a function that picks the wheel that fits this Python best, or else the source archive."""
    major, minor = map(int, python.split(".")[:2])
    name = f"cp{major}{minor}"
    ranked = tags.create_compatible_tags_selector(
        [*tags.cpython_tags((major, minor), [name]), *tags.compatible_tags((major, minor), name)]
    )

    def select(urls: Iterable[str]) -> str | None:
        names = {url: unquote(URL.sub(r"\g<place>", url).partition("#")[0].rpartition("/")[2]) for url in urls}
        wheels = ranked((url, parse_wheel_filename(name)[3]) for url, name in names.items() if name.endswith(".whl"))
        return next(wheels, None) or next((url for url in names if re.search(r"\.(tar\.\w+|zip)$", names[url])), None)

    return select


def _merge_requirements(requirements: Sequence[Requirement]) -> Requirement:
    merged = Requirement(requirements[0].name)
    for each in requirements:
        merged.extras |= each.extras
        merged.specifier &= each.specifier
    return merged


def _version_of(python: Path) -> str:
    code = "import sys; print(*sys.version_info[:3], sep='.')"
    return subprocess.check_output([python, "-I", "-S", "-c", code], text=True).strip()
