"""Read the lines of a requirements file, and swap its builds for a GPU or TPU for those that run on a CPU."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from compat.model.errors import UsageError
from compat.model.files import read_text
from compat.stacks.catalog import Origin

LIST_HEADING = re.compile(r"Package +Version|-+ +-+")  # of `pip list`


@dataclass(frozen=True)
class ProjectRequirements:
    lines: tuple[str, ...]  # as in a requirements file
    python: str | None = None
    notes: tuple[str, ...] = ()  # they tell the user what is not quite as the file has it
    origins: tuple[Origin, ...] = ()
    alternatives: tuple[tuple[str, ...], ...] = ()
    indexes: tuple[str, ...] = ()


def lines_of(path: Path, split: bool = True) -> Iterator[str]:
    return expand_includes(_own_lines(path), path, {path.resolve()}, split)


def _own_lines(path: Path) -> list[str]:
    return re.sub(r"\\\n", " ", read_text(path)).splitlines()


def expand_includes(lines: Iterable[str], path: Path, seen: set[Path], split: bool = True) -> Iterator[str]:
    """Yield these lines and those of the files that they include, without comments.

    With `split`, each option gets a line of its own. pip takes several on one line, and uv misreads that.
    """
    whole = filter(None, (re.sub(r"(^|\s)#.*", "", raw).strip() for raw in lines))
    for line in (part for each in whole for part in (_options_in(each) if split else [each])):
        included = re.fullmatch(r"(-r|--requirement|-c|--constraint)[ =]*(.+)", line)
        if not included or not (file := (path.parent / included[2]).resolve()).is_file():
            yield line
        elif included[1] in ("-c", "--constraint"):
            yield f"-c {file}"
        elif file not in seen:
            seen.add(file)
            yield from expand_includes(_own_lines(file), file, seen, split)


def _options_in(line: str) -> list[str]:
    return re.split(r"\s+(?=--[a-z]|-[ifrc])", line) if re.match(r"-(?!e|-editable)", line) else [line]


def with_constraints(lines: Iterable[str]) -> list[str]:
    """Add the lines of the constraints files that these name, since their options hold too."""
    found = list(lines)
    for line in found:  # it grows, as one such file can name another
        if line.startswith("-c ") and (file := Path(line[3:])).is_file():
            found += [each for each in lines_of(file) if each not in found]
    return found


def values_of(option: str, lines: Iterable[str]) -> list[str]:
    """Return what these lines give for an option, whose spellings are a pattern such as `-f|--find-links`."""
    matches = (re.fullmatch(rf"(?:{option})[\s=]*[\"']?(.+?)[\"']?", line) for line in lines)
    return [match[1] for match in matches if match]


def with_operator(line: str) -> str:
    """Read `torch 2.6`, as people type it and `pip list` prints it, as `torch==2.6`."""
    return re.sub(r"^([A-Za-z\d][\w.-]*(?:\[[\w, -]*\])?)\s+(?=\d[\w.+*!]*\s*(;|$))", r"\1==", line)


def as_requirements(lines: Iterable[str]) -> list[str]:
    return [with_operator(line) for line in lines if not LIST_HEADING.fullmatch(line)]


BUILD = r"\+(cpu|cu\d+|cuda|rocm|xpu)[\w.]*"
JAX_EXTRA = re.compile(r"(with-)?cuda.*|rocm.*|tpu")
# PyTorch's nightly and test indexes are not among these: they hold releases that no other index has.
BUILD_INDEX = re.compile(
    r"download\.pytorch\.org/whl(/(cpu|cu\d+|rocm[\d.]+|xpu))?(/torch_stable\.html)?/?$"
    r"|storage\.googleapis\.com/(jax-releases|libtpu-)"
)
BUILD_FILE = re.compile(
    r"https://(download(-r2)?\.pytorch\.org/whl/(?!nightly|test)|storage\.googleapis\.com/(jax-releases|libtpu-))"
)
# The usual index has the same project under these names. Any other name may be a stranger's there.
PUBLIC_BUILDS = ("torch", "torchvision", "torchaudio", "torchdata", "torchtext", "jax", "jaxlib")
PLUGIN = re.compile(r"libtpu(-nightly)?|jax-(cuda|rocm)\d*-(plugin|pjrt)|jax-metal")
# One build pins these packages, and another build needs other versions of them.
DRIVER = re.compile(
    r"nvidia-(cu(blas|da-.+?|dnn|fft|file|rand|solver|sparse|sparselt)|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
    r"|(pytorch-)?triton(-rocm|-xpu)?|cuda-(bindings|toolkit)"
)


def requirement_in(line: str) -> Requirement | None:
    """Return the requirement on a line, or None for an option or a bare path."""
    try:
        return Requirement(re.sub(r"\s--hash.*", "", line))
    except InvalidRequirement:
        return None


def name_in(line: str) -> str:
    """Return the package that a line asks for, or an empty text for an option or a bare path."""
    return canonicalize_name(each.name) if (each := requirement_in(line)) else ""


def versions_in(lines: Iterable[str]) -> list[tuple[str, str]]:
    """Return each package with each version that these lines name for it."""
    found = filter(None, map(requirement_in, lines))
    return [(canonicalize_name(each.name), clause.version) for each in found for clause in each.specifier]


def name_with_extras(requirement: Requirement) -> str:
    return requirement.name + (f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else "")


def wheel_version(url: str) -> Version | None:
    try:
        return parse_wheel_filename(unquote(re.split("[?#]", url)[0].rpartition("/")[2]))[1]
    except InvalidWheelFilename:
        return None


def with_usual_builds(lines: Sequence[str], private: Collection[str] = ()) -> ProjectRequirements:
    """Swap each build for an accelerator for the usual one. A lock takes the `private` packages from its own index."""
    kept, notes = [], []
    for line in lines:
        requirement = requirement_in(line)
        if requirement is None and BUILD_INDEX.search(line):
            notes.append("an index of builds for one kind of device is left out")
        elif requirement and PLUGIN.fullmatch(canonicalize_name(requirement.name)):
            notes.append(f"{requirement.name} is left out, since all runs on a CPU")
        elif requirement and _has_usual_build(requirement, private) and (usual := _usual_build(requirement)):
            kept.append(str(usual))
            notes.append(f"{_short_form(requirement)} runs as {_short_form(usual)}: the same release, on a CPU")
        else:
            kept.append(line)
    if notes:
        kept = [line for line in kept if not DRIVER.fullmatch(name_in(line))]
    return ProjectRequirements(tuple(kept), notes=tuple(dict.fromkeys(notes)))


def _has_usual_build(requirement: Requirement, private: Collection[str]) -> bool:
    name = canonicalize_name(requirement.name)
    is_public = bool(BUILD_FILE.match(requirement.url)) if requirement.url else name not in private
    return is_public or name in PUBLIC_BUILDS


def _usual_build(requirement: Requirement) -> Requirement | None:
    usual = Requirement(str(requirement))
    version = wheel_version(usual.url) if usual.url and not usual.url.startswith("file:") else None
    if version and re.search(BUILD, str(version)):
        usual.url, usual.specifier = None, SpecifierSet(f"=={version}")
    if ".dev" in str(usual.specifier):
        return None
    usual.specifier = SpecifierSet(re.sub(BUILD, "", str(usual.specifier)))
    if canonicalize_name(usual.name) == "jax":  # an early JAX gets jaxlib only through an extra
        usual.extras = {"cpu" if JAX_EXTRA.fullmatch(extra) else extra for extra in usual.extras}
    return usual if str(usual) != str(requirement) else None


def _short_form(requirement: Requirement) -> str:
    version = f"=={wheel_version(requirement.url)}" if requirement.url else requirement.specifier
    return f"{name_with_extras(requirement)}{version}"


def python_for(path: Path, allowed: str) -> str | None:
    """Return the Python of a .python-version beside the file, or else one of those that are allowed."""
    file = path.with_name(".python-version")
    chosen = re.search(r"^[^#\n]*?(3\.\d+)", read_text(file), re.M) if file.is_file() else None
    return chosen[1] if chosen else nearest_python(path, allowed)


def nearest_python(path: Path, allowed: str) -> str | None:
    """Return the allowed Python that is nearest to ours, or None if ours will do. Poetry's syntax includes pip's."""
    from poetry.core.constraints.version import Version, parse_constraint  # it is slow to import

    try:
        constraint = parse_constraint(allowed.strip().replace("===", "==") or "*")
    except ValueError as error:
        raise UsageError(f"{path}: cannot read the Python {allowed!r}; write it as >=3.11") from error
    if constraint.allows(Version.from_parts(*sys.version_info[:3])):
        return None
    ours = sys.version_info.minor
    for minor in sorted(range(9, ours + 6), key=lambda minor: abs(minor - ours)):
        if any(constraint.allows(Version.from_parts(3, minor, patch)) for patch in range(40)):
            return f"3.{minor}"
    raise UsageError(f"{path} asks for Python {allowed}, and a stack needs 3.9 or later")
