"""Turn what a conda environment holds into requirements for pip's index."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from compat.model.errors import UsageError
from compat.model.files import read_text
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES
from compat.stacks.catalog import companion_requirements, package_name
from compat.stacks.requirements import ProjectRequirements, nearest_python, requirement_in, wheel_version

# Any other name may be another project on pip's index, or no Python package at all.
SAME_PROJECT = {name for runtime in RUNTIMES.values() for name in runtime.suspects}
SAME_PROJECT |= {package_name(line) for name in RUNTIMES for line in companion_requirements(name)}
SAME_PROJECT |= {"etils", "chex", "protobuf", "msgpack", "torchvision", "torchaudio", "pytorch-lightning"}
RENAMED = {"pytorch": "torch", "pytorch-cpu": "torch", "pytorch-gpu": "torch", "msgpack-python": "msgpack"}
CLAUSE = r"\(*[<>=!~]*[^\s=\[,|]*"
SERIES = r"\d+(\.\d+)?"
SPECIFICATION = re.compile(
    rf"(?:[^\[]*::)?(?P<name>[\w.-]+) *(?P<version>{CLAUSE}(?:[,|]{CLAUSE})*)"
    r"[= ]*(?P<build>[^\s\[]*) *(?:\[(?P<fields>.*)\])?"
)
FIELD = re.compile(r"""(\w+) *= *(?:"([^"]*)"|'([^']*)'|([^, ]+))""")
LISTED = re.compile(r"[\w.-]+=[^=]+=\S+")  # a line of `conda list --export`
BUILD_FOLDER = re.compile(r"/work(/|$)|/croot/|conda-bld|feedstock_root")


def read_environment(path: Path) -> ProjectRequirements:
    import yaml  # it is slow to import, and most questions come without such a file

    try:
        data = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        # The error's own text quotes a piece of the line, which can be the middle of a password.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise UsageError(f"{path} is not valid YAML: {f'line {mark.line + 1}: ' if mark else ''}{problem}") from None
    entries = data.get("dependencies") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        raise UsageError(f"{path} has no list of `dependencies`; write one with `conda env export > environment.yml`")
    pip = [str(line) for entry in entries if isinstance(entry, dict) for line in entry.get("pip") or ()]
    return from_specifications(path, [entry for entry in entries if not isinstance(entry, dict)], pip)


def from_specifications(path: Path, specifications: Sequence[Any], pip: Sequence[str] = ()) -> ProjectRequirements:
    lines, left_out, alternatives, python = [], [], [], None
    from_pip = {canonicalize_name(each.name): each for each in map(requirement_in, pip) if each}
    for text in map(str, specifications):
        name, version, build = _parse_specification(path, text)
        if name not in (*SAME_PROJECT, "python") and not build.startswith("pypi"):
            left_out.append(name)
            continue
        try:
            specifiers = _specifiers(version)
        except ValueError as error:
            raise UsageError(f"{path}: cannot read the version in {text!r}; write it as NAME=VERSION") from error
        if name == "python":
            python = nearest_python(path, "||".join(re.sub(r"^==(3\.\d+)\..*", r"==\1.*", s) for s in specifiers))
        elif not (name in from_pip and all(_replaces(from_pip[name], each) for each in specifiers)):
            lines.append(f"{'jax[cpu]' if name == 'jax' else name}{_enclosing_range(specifiers)}")
            alternatives += [tuple(name + each for each in specifiers)] if len(specifiers) > 1 else []
    notes = [f"conda's packages come from pip's index, in the same versions: {', '.join(lines)}"] if lines else []
    if left_out := [name for name in left_out if name != "pip"]:
        notes.append(
            f"{_subject_and_verb(left_out)} left out, as pip's index may mean another thing by the name; "
            "add any with --with"
        )
    return ProjectRequirements((*lines, *pip), python, tuple(notes), alternatives=tuple(alternatives))


def without_build_folders(path: Path, lines: Sequence[str]) -> ProjectRequirements:
    """Mend the lines in which `pip freeze` under conda gives a package's build folder in place of its version."""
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
    return ProjectRequirements(tuple(kept), notes=(note,) if left_out else ())


def _replaces(from_pip: Requirement, installed: str) -> bool:
    """Say whether pip would replace what conda has installed, which it does only if it asks for another version."""
    is_exact = bool(from_pip.url) or str(from_pip.specifier).startswith("==")
    version = re.fullmatch(r"==([\d.]*\d)(\.\*)?", installed)
    candidates = [version[1], *([f"{version[1]}.99"] if version[2] else [])] if version else []
    return is_exact or bool(candidates and not any(each in from_pip.specifier for each in candidates))


def _parse_specification(path: Path, text: str) -> tuple[NormalizedName, str, str]:
    """Return the name, the version and the build. Fields in brackets take the place of the others."""
    if not (match := SPECIFICATION.fullmatch(re.sub(r"(?<=[,|<>=(]) +| +(?=[,|)])", "", text.strip()))):
        raise UsageError(f"{path}: cannot read the dependency {text!r}; write it as NAME=VERSION")
    fields = {key: "".join(forms) for key, *forms in FIELD.findall(match["fields"] or "")}
    version = re.sub(r"^=(?=\d)", "", match["version"]) if match["build"] else match["version"]
    name = canonicalize_name(RENAMED.get(match["name"].lower(), match["name"]))
    return name, fields.get("version", version).replace(" ", ""), fields.get("build", match["build"])


def _specifiers(version: str) -> list[str]:
    """Return pip's form of each alternative between `|`, the newest first, since conda prefers that."""
    found = [",".join(filter(None, map(_clause, each.split(",")))) for each in _alternatives(version)]
    return sorted(found, key=lambda each: max(_numbers(each), default=Version("0")), reverse=True)


def _alternatives(version: str) -> list[str]:
    """Multiply out the parentheses, so that `a,(b|c)` gives `a,b` and `a,c`."""
    if not (group := re.search(r"\(([^()]*)\)", version)):
        return version.split("|")
    choices = (version[: group.start()] + each + version[group.end() :] for each in group[1].split("|"))
    return list(dict.fromkeys(each for choice in choices for each in _alternatives(choice)))


def _clause(text: str) -> str:
    """Translate a clause. To conda, `=1.2` and `1.2*` mean any 1.2, `1.2` means 1.2.0, and `=1.2.3` one release."""
    number = text.lstrip("<>=!~")
    operator, is_open, number = text.removesuffix(number), number.endswith("*"), number.rstrip(".*")
    if not number:
        return ""
    if operator in ("", "=", "==", "!="):
        is_series = (is_open and re.fullmatch(r"[\d.]+", number)) or (operator == "=" and re.fullmatch(SERIES, number))
        return f"{'!=' if operator == '!=' else '=='}{number}{'.*' if is_series else ''}"
    return operator + number


def _numbers(specifier: str) -> list[Version]:
    return [Version(each.version.removesuffix(".*")) for each in SpecifierSet(specifier)]


def _enclosing_range(specifiers: Sequence[str]) -> str:
    """Return one specifier that admits all the alternatives, and as little else as pip can say."""
    if len(specifiers) == 1:
        return specifiers[0]
    from poetry.core.constraints.version import parse_constraint  # it is slow to import

    ranges = parse_constraint("||".join(each or "*" for each in specifiers)).flatten()
    if not ranges:
        return specifiers[0]
    first, last = ranges[0], ranges[-1]
    bounds = [f"{'>=' if first.include_min else '>'}{first.min.stable}"] if first.min else []
    return ",".join([*bounds, *([f"{'<=' if last.include_max else '<'}{last.max.stable}"] if last.max else [])])


def _subject_and_verb(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"{', '.join(names[:8])}{more} {'is' if len(names) == 1 else 'are'}"
