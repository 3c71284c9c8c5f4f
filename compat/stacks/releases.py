"""A package's releases and their dates, from the index that uv is set to use."""

import datetime
import functools
import os
from collections import defaultdict
from dataclasses import dataclass

import pypi_simple
from packaging.version import InvalidVersion, Version

from compat.model.errors import HarnessError, UsageError


@dataclass(frozen=True)
class Release:
    version: Version
    day: datetime.date
    yanked: bool


@functools.cache
def releases(package: str) -> list[Release]:
    """Oldest first."""
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or pypi_simple.PYPI_SIMPLE_ENDPOINT
    try:
        with pypi_simple.PyPISimple(index) as client:
            files = client.get_project_page(package, timeout=60).packages
    except pypi_simple.NoSuchProjectError as error:
        raise UsageError(f"the package index has no {package}") from error
    except (OSError, ValueError) as error:
        raise HarnessError(f"cannot list the releases of {package}: {error}") from error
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
    raise UsageError(f"{package} has no release {version}; its newest is {releases(package)[-1].version}")
