"""Read the known findings, each of which is a folder in matrix/findings."""

import functools
from pathlib import Path

from compat.findings.expectations import Expectation
from compat.model.errors import UsageError
from compat.model.files import read_text, read_toml
from compat.subjects.stored import FINDINGS


class KnownFinding(Expectation):
    """A finding.toml holds an expectation, and names the other things that its folder has."""

    script: str | None = None

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def folder(self) -> Path:
        return FINDINGS / self.id

    def script_text(self) -> str:
        return read_text(self.folder / self.script) if self.script else ""


@functools.cache
def known_findings() -> dict[str, KnownFinding]:
    """Return them by id: first those that order.txt lists, and then the others in alphabetical order."""
    # Going by their files passes over hidden folders, and those that git has left behind with only a __pycache__.
    folders = {path.parent.name: path.parent for path in sorted(FINDINGS.glob("[!.]*/*.*"))}
    listed = [line for line in read_text(FINDINGS / "order.txt").splitlines() if line in folders]
    return {name: read_finding(folders[name]) for name in dict.fromkeys([*listed, *folders])}


def read_finding(folder: Path) -> KnownFinding:
    path = folder / "finding.toml"
    finding = read_toml(path, KnownFinding, id=folder.name)
    if finding.id != folder.name:
        raise UsageError(f"{path}: id: the folder's name is the id, so leave this line out")
    if finding.script and not (folder / finding.script).is_file():
        raise UsageError(f"{path}: script: the folder has no file {finding.script}")
    if finding.seen_with and not finding.script:
        raise UsageError(f"{path}: seen_with: no pinned stack shows this finding, so it needs a `script`")
    return finding
