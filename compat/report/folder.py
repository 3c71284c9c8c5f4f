"""The folder that a run writes: its plan, its journal, its results and all that is drawn from them."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from compat.errors import HarnessError, UsageError
from compat.expected import CaseFile
from compat.explain.reproduce import write_files
from compat.files import write_text
from compat.plan import Plan, read_plan
from compat.report.documents import junit, markdown, page, svg
from compat.results import Results, write_results

MARKER = "finding.txt"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def stopped_run(self) -> tuple[Plan, tuple[int, int]]:
        journals = list(self.path.glob("journal-*-of-*.jsonl"))
        if not journals:
            raise UsageError(f"{self.path} holds no run to resume; give the --out of the run that was stopped")
        _, index, _, count = journals[0].stem.split("-")
        return read_plan(self.path / "plan.json"), (int(index), int(count))

    @contextlib.contextmanager
    def running(self, plan: Plan, shard: tuple[int, int], resume: bool) -> Iterator[Path]:
        """Hold the folder, and give the path of the journal."""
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
                for old in self.path.glob("journal-*-of-*.jsonl"):
                    old.unlink()
                write_text(self.path / "plan.json", plan.model_dump_json())
                journal.touch()
            yield journal

    def publish(self, results: Results) -> None:
        try:
            write_results(self.path / "results.json", results)
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from error
        for name, draw in {"index.html": page, "grid.svg": svg, "summary.md": markdown, "junit.xml": junit}.items():
            write_text(self.path / name, draw(results))
        for marker in self.path.glob(f"findings/*/{MARKER}"):
            shutil.rmtree(marker.parent)
        for finding in results.findings:
            example = finding.example
            files = {MARKER: "\n".join([finding.title, example.detail, "", *example.commands, ""]), **example.files}
            if case := results.cases.get(example.case):
                files["case.json"] = CaseFile(case=case).model_dump_json() + "\n"
            write_files(self.path / "findings" / finding.id, files)
