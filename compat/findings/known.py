"""Read the known findings and their workarounds from the folders of matrix/findings/."""

import functools
import re
from pathlib import Path
from typing import Annotated

from pydantic import Field, StringConstraints

from compat.findings.expectations import Expectation, Text
from compat.model.errors import UsageError
from compat.model.files import Frozen, OneOrMore, read_text, read_toml, revise
from compat.model.results import Nature
from compat.model.setup import Part
from compat.subjects.stored import FINDINGS, FindingScenario, path_in_matrix
from compat.subjects.workloads import Arguments, BuiltInScenario, catalog

SEALING_ADVICE = (
    "Save each step into a new folder, and write a list of checksums into it last. "
    "Resume from the newest folder that has such a list, and verify it first."
)


class Variant(Frozen):
    """Many users of a workload do something that our trainer does not, and then meet the finding."""

    says: Text
    breaks: Part | None = None  # It is None if the save is what fails.
    workloads: OneOrMore[str] = ()  # By default, these are all of the finding's.


class ConvertTest(Frozen):
    """The tests try a finding's `convert` options on a checkpoint that this scenario or workload saves."""

    subject: str = ""  # By default, it is the finding's own setup.
    checkpoint: str = ""  # This pattern finds the checkpoint in the saved folder, if it is not the folder itself.


class BugReport(Frozen):
    """A library's bug needs these words for its report.md. All else in that file is derived or measured."""

    project: Annotated[str, StringConstraints(pattern=r"^[\w.-]+/[\w.-]+$")]  # as in github.com/OWNER/NAME
    expected: Text
    cause: Text
    title: Text | None = None  # By default, it is the finding's.


class KnownFinding(Expectation):
    """docs/adding-a-finding.md describes the fields of a finding.toml."""

    nature: Nature
    workloads: OneOrMore[str] = Field(min_length=1)
    advice: str = ""  # Without a workaround, it says what to do, or why nothing can be done. No test runs it.
    tell: str = ""  # With this, its `errors` have other causes too, and only `sure` shows that it is this one.
    sure: OneOrMore[re.Pattern[str]] = ()
    script: str | None = None
    variant: Variant | None = None
    convert_test: ConvertTest | None = None
    report: BugReport | None = None

    @property
    def stops_every_run(self) -> bool:
        """Say whether its workloads cannot import, or fail in their save with nothing unusual in them."""
        is_plain = all(choice.startswith("workload:") for need in self.needs for choice in need.split("|"))
        return self.verdict == "broken-stack" or (
            self.ordinary and is_plain and self.verdict in ("save-error", "crash")
        )

    def script_text(self) -> str:
        return read_text(FINDINGS / self.id / self.script) if self.script else ""


class Without(Frozen):
    """These replace a workaround's file and parameters, to save and load the same state without it."""

    file: str | None = None
    parameters: Arguments = Field(default_factory=dict)


class Workaround(FindingScenario):
    advice: Text
    without: Without

    @property
    def control(self) -> BuiltInScenario:
        return revise(self, file=self.without.file or self.file, parameters=self.without.parameters)


@functools.cache
def known_findings() -> dict[str, KnownFinding]:
    return read_findings(FINDINGS)


@functools.cache
def known_workarounds() -> dict[str, Workaround]:
    return read_workarounds(FINDINGS, known_findings())


def workaround_of(entry: Expectation) -> Workaround | None:
    return known_workarounds().get(entry.workaround) if entry.workaround else None


def advice_for(entry: Expectation) -> str:
    """Say what to do about a finding: its workaround, the safe way to save, or else its untested advice."""
    if workaround := workaround_of(entry):
        return workaround.advice
    return SEALING_ADVICE if entry.needs_a_fault else entry.advice if isinstance(entry, KnownFinding) else ""


def workaround_libraries(installed: set[str]) -> set[str]:
    """Return the further libraries that workarounds need, for the workloads whose libraries a run installs."""
    workloads = {name for name, each in catalog().workloads.items() if installed.issuperset(each.libraries)}
    workarounds = (workaround_of(each) for each in known_findings().values() if workloads.intersection(each.workloads))
    return {name for workaround in workarounds if workaround for name in workaround.libraries}


@functools.cache
def variants_of(workload: str) -> dict[str, Variant]:
    """Return a workload's variants by the id of their finding."""
    return {
        finding.id: finding.variant
        for finding in known_findings().values()
        if finding.variant and workload in (finding.variant.workloads or finding.workloads)
    }


def read_findings(root: Path) -> dict[str, KnownFinding]:
    """Return the findings by id: first those that order.txt lists, and then the others in alphabetical order."""
    # Going by the files passes over a folder that git has left behind with only a __pycache__ in it.
    ids = {path.parent.name for path in root.glob("[!.]*/*.*")}
    listed = [line for line in read_text(root / "order.txt").splitlines() if line in ids]
    return {name: _read_finding(root / name) for name in dict.fromkeys([*listed, *sorted(ids)])}


def _read_finding(folder: Path) -> KnownFinding:
    path, workloads = folder / "finding.toml", catalog().workloads
    finding = read_toml(path, KnownFinding, id=folder.name)
    if finding.id != folder.name:
        raise UsageError(f"{path}: id: the folder's name is the id, so leave this line out")
    if unknown := [name for name in finding.workloads if name not in workloads]:
        raise UsageError(f"{path}: workloads: there is no workload {unknown[0]!r}; there are {', '.join(workloads)}")
    if finding.variant and not set(finding.variant.workloads) <= set(finding.workloads):
        raise UsageError(f"{path}: variant.workloads: each must also be among the finding's `workloads`")
    if finding.script:
        path_in_matrix(path, finding.script)
    elif finding.seen_with:
        raise UsageError(f"{path}: seen_with: no run of the pinned stacks makes a script for it, so give a `script`")
    return finding


def read_workarounds(root: Path, findings: dict[str, KnownFinding]) -> dict[str, Workaround]:
    """Return the workarounds by name. Each takes its name from the finding whose folder holds its workaround.toml."""
    found: dict[str, Workaround] = {}
    for path in sorted(root.glob("*/workaround.toml")):
        if not (name := findings[path.parent.name].workaround):
            raise UsageError(f'{path} needs a name: add workaround = "NAME" to the finding.toml beside it')
        if name in found:
            raise UsageError(f"{path}: another finding already has a workaround named {name!r}")
        entry = read_toml(path, Workaround)
        without = revise(entry.without, file=path_in_matrix(path, entry.without.file or entry.file))
        found[name] = revise(entry, file=path_in_matrix(path, entry.file), without=without)
    for finding in findings.values():
        if finding.workaround and finding.workaround not in found:
            raise UsageError(
                f"{root / finding.id / 'finding.toml'}: workaround: there is no workaround.toml beside it, "
                f"and no other finding has one named {finding.workaround!r}"
            )
    return found
