"""List a package's releases from the index that uv is set to use, and make the stack of one release."""

import datetime
import functools
import os
import ssl
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from compat.model.errors import HarnessError, UsageError
from compat.model.libraries import libraries
from compat.model.runtimes import RUNTIMES, framework_of_package
from compat.model.secrets import conceal, reveal
from compat.stacks.catalog import Stack, end_of, pinned_stacks
from compat.stacks.indexes import indexes, with_login

if TYPE_CHECKING:
    import pypi_simple
    import requests


@dataclass(frozen=True)
class Release:
    version: Version
    day: datetime.date
    yanked: bool


@functools.cache
def releases(package: str) -> list[Release]:
    """Return a package's releases, oldest first."""
    files = _files(package)
    by_version = defaultdict(list)
    for file in files:
        try:
            by_version[Version(file.version or "")].append(file)
        except InvalidVersion:
            continue
    found = []
    for version, same in sorted(by_version.items(), key=lambda pair: pair[0]):
        if days := sorted(file.upload_time.date() for file in same if file.upload_time):
            # The wheels of one release can take a day to upload. Those for a later Python come months after.
            day = max(day for day in days if (day - days[0]).days <= 2)
            found.append(Release(version, day, all(file.is_yanked for file in same)))
    if not found:
        raise HarnessError(f"the package index gives no upload dates for {package}")
    return found


def release_of(package: str, version: str) -> Release:
    try:
        wanted = Version(Version(version).public)
    except InvalidVersion as error:
        raise UsageError(f"{version!r} is not a version of {package}") from error
    for release in releases(package):
        if release.version == wanted:
            return release
    if wanted.is_prerelease:
        raise UsageError(
            f"{package} {version} is a development build that the package index does not have. "
            f"Give the bin/python of its environment, or a release such as {package}=={wanted.base_version}"
        )
    raise UsageError(f"{package} has no release {version}; its newest is {releases(package)[-1].version}")


def newest_of_series(package: str, series: str) -> Release:
    wanted = SpecifierSet(f"=={series}.*")
    usable = (each for each in reversed(releases(package)) if not (each.yanked or each.version.is_prerelease))
    if not (found := next((each for each in usable if each.version in wanted), None)):
        raise UsageError(f"{package} has no release {series}.x; its newest is {releases(package)[-1].version}")
    return found


def release_stack(package: str, release: Release, python: str | None = None) -> Stack:
    """Return the stack of one release. It gets a framework only if the package is of that framework's own family."""
    return releases_stack({package: release}, framework_of_package(canonicalize_name(package)), python)


def releases_stack(chosen: Mapping[str, Release], framework: str | None, python: str | None = None) -> Stack:
    """Return the stack of these releases, with all else as of the newest one's day."""
    cutoff = end_of(max(release.day for release in chosen.values()))
    versions = {str(canonicalize_name(name)): str(release.version) for name, release in chosen.items()}
    own = [f"{name}=={release.version}" for name, release in chosen.items()]
    pins = list(own)
    if framework:
        lead = libraries()[RUNTIMES[framework].lead_package]
        pins += lead.requirements(framework, versions.get(lead.package))
        for name in (name for name in versions if name != lead.package and name in libraries()):
            pins += libraries()[name].needs(framework, versions[name])
        python = python or python_of(framework, cutoff, versions)
    return Stack(label=",".join(own), pins=tuple(dict.fromkeys(pins)), python=python, cutoff=cutoff)


def python_of(framework: str, cutoff: str, pinned: Mapping[str, str]) -> str | None:
    """Return the Python of the first named stack that is not older than this moment, if the framework runs under it."""
    old, release = libraries()[framework].old_python, pinned.get(framework)
    if old and (release in SpecifierSet(old.releases) if release else cutoff < end_of(old.until)):
        return old.version
    named = [stack for stack in pinned_stacks() if stack.framework == framework]
    return next((stack for stack in named if str(stack.cutoff) >= cutoff), named[-1]).python


def _files(package: str) -> "list[pypi_simple.DistributionPackage]":
    """Return a package's files on the first index that has it. An index that is a folder has no dates, so skip it."""
    import pypi_simple  # it is slow to import, and `ask` needs no index

    for index in (url for url in indexes() if url.startswith("http")):
        try:
            with pypi_simple.PyPISimple(reveal(conceal(with_login(index))), session=_session()) as client:
                return client.get_project_page(package, timeout=60).packages
        except pypi_simple.NoSuchProjectError:
            continue
        except (OSError, ValueError) as error:
            raise HarnessError(f"cannot list the releases of {package}: {error}") from None
    raise UsageError(f"the package index has no {package}")


def _session() -> "requests.Session":
    """Trust what SSL_CERT_FILE and SSL_CERT_DIR name, as uv does. On its own, requests ignores them."""
    import requests.adapters

    class Adapter(requests.adapters.HTTPAdapter):
        def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
            return host, {**pool, "ssl_context": ssl.create_default_context()}

    session = requests.Session()
    session.cert = os.environ.get("SSL_CLIENT_CERT")
    session.mount("https://", Adapter())
    return session
