"""Read the libraries that are measured, one file each in matrix/libraries/, and the list of those that are not."""

import datetime
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, BeforeValidator, Field

from compat.model.errors import UsageError
from compat.model.files import MATRIX, Frozen, read_toml

Framework = Literal["jax", "torch"]


def _index_requirement(text: str) -> str:
    if Requirement(text).url:
        raise ValueError("give a name and a range, since a library comes from the package index and not from a URL")
    return text


VersionRange = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]


class Dependency(Frozen):
    """A library needs this package, and does not bring it itself."""

    requirement: Annotated[str, AfterValidator(_index_requirement)]
    releases: VersionRange = ""  # only these releases of the library need it
    framework: Framework | None = None  # it is needed only on this framework

    def applies(self, framework: str | None, release: str | None) -> bool:
        in_range = not self.releases or (release and SpecifierSet(self.releases).contains(release, prereleases=True))
        return bool(in_range) and self.framework in (None, framework)


_DependencyOrText = Annotated[Dependency, BeforeValidator(lambda v: {"requirement": v} if isinstance(v, str) else v)]


class OldPython(Frozen):
    """The early releases of a framework do not work under the Python of the named stacks."""

    version: str
    releases: VersionRange
    until: datetime.date  # on this day the first later release appeared


class Library(Frozen):
    """Each file of matrix/libraries/ holds one library. docs/adding-a-library.md describes the fields."""

    format: Literal[1] = 1
    package: str
    title: str
    frameworks: tuple[Framework, ...] = Field(min_length=1)
    first_release: Annotated[str, AfterValidator(lambda text: str(Version(text)))]
    versions: VersionRange = ""
    never_held: VersionRange = ""
    old_python: OldPython | None = None
    errors_without_a_gpu: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    beside: tuple[_DependencyOrText, ...] = ()
    in_every_layer: tuple[str, ...] = ()
    is_companion: bool = False
    is_base_only: bool = False
    is_source_only: bool = False
    is_helper: bool = False
    is_foundation: bool = False
    saves_through: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    nicknames: tuple[str, ...] = ()
    imported_by: tuple[str, ...] = ()

    @property
    def top_modules(self) -> tuple[str, ...]:
        return self.modules or (self.package.replace("-", "_"),)

    def needs(self, framework: str | None, release: str | None = None) -> tuple[str, ...]:
        """Return what is installed beside it. Without a release, return only what every release needs."""
        return tuple(each.requirement for each in self.beside if each.applies(framework, release))

    def requirements(self, framework: str | None, release: str | None = None) -> tuple[str, ...]:
        """Return the library's own requirement, and then what it needs."""
        return (self.package + self.versions, *self.needs(framework, release))


@functools.cache
def libraries() -> dict[str, Library]:
    """Return every library by its package name, in alphabetical order."""
    return {path.stem: read_library(path) for path in sorted((MATRIX / "libraries").glob("*.toml"))}


def read_library(path: Path) -> Library:
    library = read_toml(path, Library)
    if (name := canonicalize_name(library.package)) != library.package:
        raise UsageError(f"{path}: package: write {name}, in lower case and with hyphens")
    if path.stem != name:
        raise UsageError(f"{path}: package: the file of {name} must be called {name}.toml")
    return library


def library_named(name: str) -> Library:
    if not (library := libraries().get(package := canonicalize_name(name))):
        raise UsageError(
            f"{name} is no library; add matrix/libraries/{package}.toml. There are {', '.join(libraries())}"
        )
    return library


def libraries_of_modules(modules: Iterable[str]) -> set[str]:
    """Return the libraries that provide any of these top-level modules."""
    wanted = set(modules)
    return {name for name, each in libraries().items() if wanted & set(each.top_modules)}


def modules_imported_by(modules: Iterable[str], installed: Iterable[str]) -> list[str]:
    """Return the modules of the installed libraries that these modules import unasked, once they are at work."""
    tops = {name.partition(".")[0] for name in modules}
    found = (each for each in map(libraries().get, installed) if each and tops.intersection(each.imported_by))
    return [module for each in found for module in each.top_modules]


def companion_libraries(framework: str | None) -> list[Library]:
    """Return the libraries that a stack provides to code whose needs are unknown, such as a user's scenario."""
    return [each for each in libraries().values() if each.is_companion and framework in each.frameworks]


def foundations() -> list[str]:
    """Return the libraries under every workload that write no checkpoint, and need only work beside the others."""
    return [name for name, each in libraries().items() if each.is_foundation]


class Package(Frozen):
    """`ask` names such a package if a user's files hold it and no measurement covers it."""

    libraries: tuple[str, ...] = ()  # it saves or loads through these, beside its framework's main packages
    is_measured: bool = False  # the named stacks run it, so it is covered up to their newest release of it
    measured_as: str | None = None  # it is covered wherever this package stands beside it
    is_add_on: bool = False  # it is covered between the very releases with which a workload of its own ran


class PackageFile(Frozen):
    format: Literal[1] = 1
    jax: dict[str, Package]
    torch: dict[str, Package]


@functools.cache
def watched_packages(framework: str) -> dict[str, Package]:
    """Return the libraries that are helpers or add-ons, their aliases, and the packages of matrix/packages.toml."""
    measured: dict[str, Package] = {}
    for name, library in libraries().items():
        if framework in library.frameworks:
            measured |= {alias: Package(measured_as=name) for alias in library.aliases}
            if library.is_helper:
                measured[name] = Package(libraries=library.saves_through, is_measured=True)
            elif library.saves_through:
                measured[name] = Package(libraries=library.saves_through, is_add_on=True)
    unmeasured: dict[str, Package] = getattr(read_toml(MATRIX / "packages.toml", PackageFile), framework)
    return dict(sorted(measured.items())) | unmeasured
