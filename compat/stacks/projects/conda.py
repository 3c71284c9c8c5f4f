"""What a conda environment holds, as requirements for pip's index."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compat.model.errors import UsageError
from compat.model.files import read_text
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES
from compat.stacks.catalog import package_name
from compat.stacks.projects.builds import requirement_in, wheel_version
from compat.stacks.projects.contents import Contents, nearest_python

# Any other name may be another project on pip's index, or no Python package at all.
SAME_PROJECT = {package_name(name) for r in RUNTIMES.values() for name in (*r.suspects, *r.companions)}
SAME_PROJECT |= {"etils", "chex", "protobuf", "msgpack", "torchvision", "torchaudio", "pytorch-lightning"}
RENAMED = {"pytorch": "torch", "pytorch-cpu": "torch", "pytorch-gpu": "torch", "msgpack-python": "msgpack"}
SPECIFICATION = re.compile(
    r"(?:.*::)?(?P<name>[\w.-]+) *(?P<version>[<>=!~]*[^= ]*(,[<>=!]+[^= ]+)*)[= ]*(?P<build>\S*)"
)
LISTED = re.compile(r"[\w.-]+=[^=]+=\S+")  # a line of `conda list --export`
BUILD_FOLDER = re.compile(r"/work(/|$)|/croot/|conda-bld|feedstock_root")


def read_environment(path: Path) -> Contents:
    try:
        data = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    entries = data.get("dependencies") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        raise UsageError(f"{path} has no list of `dependencies`; write one with `conda env export > environment.yml`")
    pip = [str(line) for entry in entries if isinstance(entry, dict) for line in entry.get("pip") or ()]
    return from_specifications(path, [entry for entry in entries if not isinstance(entry, dict)], pip)


def from_specifications(path: Path, specifications: Sequence[Any], pip: Sequence[str] = ()) -> Contents:
    lines, left_out, python = [], [], None
    from_pip = {canonicalize_name(each.name): each for each in map(requirement_in, pip) if each}
    for text in map(str, specifications):
        if not (match := SPECIFICATION.fullmatch(re.sub(r"(?<=[,<>=]) +| +(?=,)", "", text.strip()))):
            raise UsageError(f"{path}: cannot read the dependency {text!r}; write it as NAME=VERSION")
        name = canonicalize_name(RENAMED.get(match["name"].lower(), match["name"]))
        specifier = _specifier(match["version"], match["build"])
        if name == "python":
            python = nearest_python(path, re.sub(r"^==(3\.\d+)\..*", r"==\1.*", specifier))
        elif name not in SAME_PROJECT and not match["build"].startswith("pypi"):
            left_out.append(name)
        elif not (name in from_pip and _replaces(from_pip[name], specifier)):
            lines.append(f"{'jax[cpu]' if name == 'jax' else name}{specifier}")
    notes = [f"conda's packages come from pip's index, in the same versions: {', '.join(lines)}"] if lines else []
    if left_out := [name for name in left_out if name != "pip"]:
        notes.append(
            f"{_some(left_out)} left out, as pip's index may mean another thing by the name; add any with --with"
        )
    return Contents((*lines, *pip), python, tuple(notes))


def without_build_folders(path: Path, lines: Sequence[str]) -> Contents:
    """In a conda environment, `pip freeze` gives the folder in which a package was built, and not its version."""
    kept, left_out = [], []
    for line in lines:
        requirement = requirement_in(line)
        url = (requirement and requirement.url) or ""
        is_gone = url.startswith("file:") and not Path(url2pathname(url.removeprefix("file:"))).exists()
        if not (requirement and is_gone and BUILD_FOLDER.search(url)):
            kept.append(line)
        elif canonicalize_name(requirement.name) not in SAME_PROJECT:
            left_out.append(requirement.name)
        elif version := wheel_version(url):
            kept.append(f"{requirement.name}=={version}")
        elif canonicalize_name(requirement.name) in (*MAIN_PACKAGES, "jaxlib"):
            raise UsageError(
                f"{path} does not say which {requirement.name} it holds, only where conda built it. In that "
                "environment, run `pip list --format=freeze > requirements.txt`, or give its bin/python as the stack"
            )
        else:
            kept.append(requirement.name)
            left_out.append(requirement.name)
    note = (
        f"conda's freeze has no version of {', '.join(left_out)}; what is needed of these comes in its newest release"
    )
    return Contents(tuple(kept), notes=(note,) if left_out else ())


def _replaces(from_pip: Requirement, installed: str) -> bool:
    """pip leaves what conda has installed, unless it asks for another version."""
    is_exact = bool(from_pip.url) or str(from_pip.specifier).startswith("==")
    version = re.fullmatch(r"==([\d.]*\d)(\.\*)?", installed)
    candidates = [version[1], *([f"{version[1]}.99"] if version[2] else [])] if version else []
    return is_exact or bool(candidates and not any(each in from_pip.specifier for each in candidates))


def _specifier(version: str, build: str) -> str:
    """To conda, `=1.2` means any 1.2, unless a build follows it."""
    if re.fullmatch(r"=?\d.*", version):
        number = version.lstrip("=").rstrip(".*")
        return f"=={number}" if build and "*" not in version else f"=={number}.*"
    return "" if version.lstrip("=") == "*" else version


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"{', '.join(names[:8])}{more} {'is' if len(names) == 1 else 'are'}"
