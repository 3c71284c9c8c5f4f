"""Swap a build for a GPU or TPU for the same release in the build that the usual index has. All runs on a CPU."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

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
# What one build pins, and the next build brings in other versions.
DRIVER = re.compile(
    r"nvidia-(cu(blas|da-.+?|dnn|fft|file|rand|solver|sparse|sparselt)|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
    r"|(pytorch-)?triton(-rocm|-xpu)?|cuda-(bindings|toolkit)"
)


@dataclass(frozen=True)
class Swapped:
    lines: tuple[str, ...]
    notes: tuple[str, ...]  # there is none if nothing changed


def requirement_in(line: str) -> Requirement | None:
    """None for an option or a bare path."""
    try:
        return Requirement(re.sub(r"\s--hash.*", "", line))
    except InvalidRequirement:
        return None


def wheel_version(url: str) -> Version | None:
    try:
        return parse_wheel_filename(unquote(re.split("[?#]", url)[0].rpartition("/")[2]))[1]
    except InvalidWheelFilename:
        return None


def with_usual_builds(lines: Sequence[str], private: Collection[str] = ()) -> Swapped:
    """`private` names the packages that a lock takes from an index of its own."""
    kept, notes = [], []
    for line in lines:
        requirement = requirement_in(line)
        if requirement is None and BUILD_INDEX.search(line):
            notes.append("an index of builds for one kind of device is left out")
        elif requirement and PLUGIN.fullmatch(canonicalize_name(requirement.name)):
            notes.append(f"{requirement.name} is left out, since all runs on a CPU")
        elif requirement and _has_usual_build(requirement, private) and (usual := _usual(requirement)):
            kept.append(str(usual))
            notes.append(f"{_brief(requirement)} runs as {_brief(usual)}: the same release, on a CPU")
        else:
            kept.append(line)
    if notes:
        kept = [
            line for line in kept if not ((r := requirement_in(line)) and DRIVER.fullmatch(canonicalize_name(r.name)))
        ]
    return Swapped(tuple(kept), tuple(dict.fromkeys(notes)))


def _has_usual_build(requirement: Requirement, private: Collection[str]) -> bool:
    name = canonicalize_name(requirement.name)
    is_public = bool(BUILD_FILE.match(requirement.url)) if requirement.url else name not in private
    return is_public or name in PUBLIC_BUILDS


def _usual(requirement: Requirement) -> Requirement | None:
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


def _brief(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    version = f"=={wheel_version(requirement.url)}" if requirement.url else requirement.specifier
    return f"{requirement.name}{extras}{version}"
