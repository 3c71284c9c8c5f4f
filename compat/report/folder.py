"""Write the folder of a run or a sweep: its plan, journal, results and measurements, and all documents."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from compat.findings.script import files_under
from compat.model.case import CaseFile
from compat.model.errors import HarnessError, UsageError
from compat.model.files import write_text
from compat.model.measurements import (
    EARLIER_RUN,
    EARLIER_SWEEP,
    STORE,
    Batch,
    Measurements,
    add_batch,
    read_measurements,
    write_measurements,
)
from compat.model.results import COMPRESSED, RESULTS, Results, read_results, results_file, write_results
from compat.planning.plan import Plan, read_plan
from compat.report.contents import Report
from compat.report.documents import junit, opening_svg, page, svg
from compat.report.markdown import summary_markdown
from compat.report.ownership import add_stamp, check_json, check_replaceable, is_document, not_ours_error, opens_as
from compat.report.releases import releases_markdown
from compat.report.site import PARTS, site_files

DOCUMENTS = {"index.html": page, "grid.svg": svg, "summary.md": summary_markdown, "junit.xml": junit}
RELEASES = "releases.md"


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
        """Lock the folder, and yield the path of the journal."""
        check_replaceable(self.path / ".lock", lambda _: False)  # ours is empty
        check_json(self.path / "plan.json", Plan)
        for old in self._journals():
            check_replaceable(old, _is_journal)
        try:
            with self._writing():
                held = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise HarnessError(f"another run is writing to {self.path}; give this one its own --out") from error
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
        for name in (RESULTS, COMPRESSED):
            check_json(self.path / name, Results)
        check_json(self.path / STORE, Measurements)
        for name in DOCUMENTS:
            check_replaceable(self.path / name, is_document)

    def check_beside(self, checkpoint: Path | None) -> None:
        """Check the folder for a command that promises to write nothing into the checkpoint, if there is one."""
        if checkpoint and self.path.resolve().is_relative_to(checkpoint.resolve()):
            raise UsageError(f"the report would be written into {checkpoint}; give an --out elsewhere")
        self.check()

    def publish(self, results: Results, as_site: bool = False) -> Report:
        """Write the results and their documents. The answers also draw on any sweep that the folder holds."""
        if results.rehearsal and as_site:
            raise UsageError("the report of a rehearsal is one page; leave --site out")
        if results.rehearsal and results.drift:
            raise UsageError("the report of a rehearsal has no place for --drift; leave it out")
        self.check()
        for path in self.path.glob(f"{PARTS}/*.js") if as_site else ():
            check_replaceable(path, is_document)
        with self._writing():
            report = Report(results, read_measurements(self.path))
            self._remove_findings()
            write_results(self.path / (COMPRESSED if as_site else RESULTS), results)
            (self.path / (RESULTS if as_site else COMPRESSED)).unlink(missing_ok=True)
            if not results.rehearsal:  # it measures the user's trainer, so the store keeps the run that it has
                self._store(report.measurements, EARLIER_RUN)
        self._write_documents(report, as_site)
        # The names of findings are not known beforehand, so all else is written first.
        in_the_way = []
        for path, text in self._finding_files(results).items():
            if not _has_text(path, text) and (obstacle := _obstacle(path)):
                in_the_way.append(obstacle)
            else:
                write_text(path, text)
        if in_the_way:
            raise not_ours_error(in_the_way[0])
        return report

    def _write_documents(self, report: Report, as_site: bool) -> None:
        texts = site_files(report) | {"grid.svg": opening_svg(report)} if as_site else {}
        texts |= {name: draw(report) for name, draw in DOCUMENTS.items() if name not in texts}
        for name, text in texts.items():
            write_text(self.path / name, add_stamp(text))
        for path in filter(Path.is_file, self.path.glob(f"{PARTS}/*.js")):
            if f"{PARTS}/{path.name}" not in texts and is_document(path):
                path.unlink()

    def check_for_sweep(self) -> None:
        check_json(self.path / STORE, Measurements)
        check_replaceable(self.path / RELEASES, is_document)

    def publish_sweep(self, sweep: Batch) -> None:
        """Add the sweep of one library. The run and the other libraries that the folder holds stay."""
        self.check_for_sweep()
        with self._writing():
            measurements = add_batch(read_measurements(self.path), sweep)
            self._store(measurements, EARLIER_SWEEP)
            write_text(self.path / RELEASES, add_stamp(releases_markdown(measurements)))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Create the folder and take turns in it, so that a run and a sweep cannot undo each other's batch."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as ending:
                ending.callback(os.close, folder := os.open(self.path, os.O_RDONLY))
                with contextlib.suppress(OSError):  # not every file system can lock a folder
                    fcntl.flock(folder, fcntl.LOCK_EX)
                yield
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from error

    def _store(self, measurements: Measurements, outdated: str) -> None:
        """Write the store, and delete the file of an earlier release that would now give outdated answers."""
        write_measurements(self.path, measurements)
        if opens_as(self.path / outdated, Measurements):
            (self.path / outdated).unlink()

    def _journals(self) -> list[Path]:
        return [path for path in self.path.glob("journal-*") if re.fullmatch(r"journal-\d+-of-\d+\.jsonl", path.name)]

    def _remove_findings(self) -> None:
        """Delete the files that were written for the earlier results and not changed since. All others stay."""
        file = results_file(self.path)
        earlier = self._finding_files(read_results(file)) if file.is_file() and file.stat().st_size else {}
        for path in (path for path, text in earlier.items() if _has_text(path, text)):
            path.unlink()
            with contextlib.suppress(OSError):  # a folder that still holds something stays
                for folder in path.relative_to(self.path).parents[:-1]:
                    (self.path / folder).rmdir()

    def _finding_files(self, results: Results) -> dict[Path, str]:
        # Earlier runs' files are recognised by this too, so the texts for the same results must never change.
        found: dict[Path, str] = {}
        for finding in results.findings:
            example = finding.example
            summary = "\n".join([finding.title, example.detail, "", *example.commands, ""])
            files = {"finding.txt": summary, **example.files}
            if case := results.cases.get(example.case):
                files["case.json"] = CaseFile(case=case).model_dump_json() + "\n"
            found |= files_under(self.path / "findings" / finding.id, files)
        return found


def _is_journal(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb'\n*(\["[\w ]+",\{"verdict"|\Z)', file.read(400)) is not None


def _has_text(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _obstacle(path: Path) -> Path | None:
    """Return the file that is at this path already, or that has the name of a folder on the way to it."""
    return path if path.exists() else next((folder for folder in path.parents if folder.is_file()), None)
