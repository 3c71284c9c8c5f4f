"""The folder that a run writes: its plan, its journal, its results and all that is drawn from them."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from compat.findings.script import files_under
from compat.model.case import CaseFile
from compat.model.errors import HarnessError, UsageError
from compat.model.files import write_text
from compat.model.ids import id_of
from compat.model.results import Results, read_results, write_results
from compat.model.sweep import NO_SWEEP, sweep_in
from compat.planning.plan import Plan, read_plan
from compat.report.documents import junit, markdown, page, svg
from compat.report.drawn import Report
from compat.report.ownership import (
    check_replaceable,
    is_document,
    is_evidence,
    is_journal,
    is_plan,
    is_results,
    is_sweep,
    not_ours,
    stamped,
)

DOCUMENTS = {"index.html": page, "grid.svg": svg, "summary.md": markdown, "junit.xml": junit}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def stopped_run(self) -> tuple[Plan, tuple[int, int]]:
        journals = self._journals()
        if not journals:
            raise UsageError(f"{self.path} holds no run to resume; give the --out of the run that was stopped")
        _, index, _, count = journals[0].stem.split("-")
        return read_plan(self.path / "plan.json"), (int(index), int(count))

    @contextlib.contextmanager
    def running(self, plan: Plan, shard: tuple[int, int], resume: bool) -> Iterator[Path]:
        """Hold the folder, and give the path of the journal."""
        check_replaceable(self.path / ".lock", lambda _: False)  # ours is empty
        check_replaceable(self.path / "plan.json", is_plan)
        for old in self._journals():
            check_replaceable(old, is_journal)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise HarnessError(f"another run is writing to {self.path}; give this one its own --out") from error
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from error
        with held:
            journal = self.path / f"journal-{shard[0]}-of-{shard[1]}.jsonl"
            if not resume:
                for old in self._journals():
                    old.unlink()
                write_text(self.path / "plan.json", plan.model_dump_json())
                journal.touch()
            yield journal

    def check(self) -> None:
        """Refuse a folder in which a file of the user's has one of our names, before any work is done."""
        check_replaceable(self.path / "results.json", is_results)
        check_replaceable(self.path / "answers.json", is_evidence)
        for name in DOCUMENTS:
            check_replaceable(self.path / name, is_document)

    def check_beside(self, checkpoint: Path) -> None:
        """As `check`, for a command that promises to write nothing into a checkpoint."""
        if self.path.resolve().is_relative_to(checkpoint.resolve()):
            raise UsageError(f"the report would be written into {checkpoint}; give an --out elsewhere")
        self.check()

    def publish(self, results: Results) -> Report:
        """If the folder holds a sweep, the answers draw on that too."""
        self.check()
        report = Report(results, sweep_in(self.path) if is_sweep(self.path / "releases.json") else NO_SWEEP)
        try:
            self._remove_findings()
            write_results(self.path / "results.json", results)
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from error
        for name, draw in DOCUMENTS.items():
            write_text(self.path / name, stamped(draw(report)))
        write_text(self.path / "answers.json", report.answerer.evidence.model_dump_json() + "\n")
        # The names of findings are not known beforehand, so all else is written first.
        in_the_way = []
        for path, text in self._findings(results).items():
            if not _holds(path, text) and (taken := _taken(path)):
                in_the_way.append(taken)
            else:
                write_text(path, text)
        if in_the_way:
            raise not_ours(in_the_way[0])
        return report

    def keep_code(self, code: str) -> Path:
        """Named by its content, so that it takes the place of nothing."""
        file = self.path / f"load_{id_of(code)}.py"
        check_replaceable(file, lambda _: _holds(file, code))
        write_text(file, code)
        return file

    def _journals(self) -> list[Path]:
        return [path for path in self.path.glob("journal-*") if re.fullmatch(r"journal-\d+-of-\d+\.jsonl", path.name)]

    def _remove_findings(self) -> None:
        """The earlier results say which files were written, and with what in them. All others stay."""
        file = self.path / "results.json"
        earlier = self._findings(read_results(file)) if file.is_file() and file.stat().st_size else {}
        for path in (path for path, text in earlier.items() if _holds(path, text)):
            path.unlink()
            with contextlib.suppress(OSError):  # a folder that still holds something stays
                for folder in path.relative_to(self.path).parents[:-1]:
                    (self.path / folder).rmdir()

    def _findings(self, results: Results) -> dict[Path, str]:
        """Earlier runs' files are recognised by this too, so what it gives for the same results must not change."""
        found: dict[Path, str] = {}
        for finding in results.findings:
            example = finding.example
            summary = "\n".join([finding.title, example.detail, "", *example.commands, ""])
            files = {"finding.txt": summary, **example.files}
            if case := results.cases.get(example.case):
                files["case.json"] = CaseFile(case=case).model_dump_json() + "\n"
            found |= files_under(self.path / "findings" / finding.id, files)
        return found


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _taken(path: Path) -> Path | None:
    """The file that is there already, or that has the name of a folder on the way."""
    return path if path.exists() else next((folder for folder in path.parents if folder.is_file()), None)
