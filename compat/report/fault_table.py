"""Build the table of kills and damage: which faults each scenario survives, for each pair of versions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compat.model.faults import Fault
from compat.model.files import revise
from compat.model.results import Results, Tally
from compat.model.verdicts import FAILURES, NOT_MEASURED
from compat.model.wording import count_of, join_with_and
from compat.report.words import MARKS, stack_title
from compat.subjects.workloads import SEALED, catalog

COLUMNS: dict[Fault, str] = {"kill": "A kill", "full-disk": "A full disk", "damage": "Damage"}
HARM_WORDS = {
    "remove": "a removed file",
    "empty": "an emptied file",
    "cut": "a cut file",
    "flip": "a flipped bit",
    "zero": "a block of zeros",
    "swap": "a file of another step",
}
NO_POINTS = {"full-disk": "the save needs no space in its directory", "damage": "its directory holds no file"}
STOP_WORDS = {
    "corrupt": "silently wrong",
    "crash": "crashes or hangs",
    "load-error": "does not load",
    "save-error": "cannot save again",
}


@dataclass(frozen=True)
class FaultCell:
    state: str
    words: str
    note: str
    findings: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return f"{MARKS[self.state]} {self.words}" + (f" ({self.note})" if self.note else "")


@dataclass(frozen=True)
class FaultRow:
    name: str
    workload: str | None
    workload_title: str
    title: str
    versions: str
    entries: dict[Fault, FaultCell]
    sealed: FaultCell | None  # how the same save fares with sealing.py, under the faults that it fails


def fault_rows(results: Results) -> list[FaultRow]:
    grouped: dict[tuple[str, ...], list[Tally]] = defaultdict(list)
    severity = {finding.id: FAILURES.index(finding.verdict) for finding in results.findings}
    for each in results.faults:
        # An entry names the worst outcome first and links to its first finding, so the worst finding must lead.
        tally = revise(each, findings=sorted(each.findings, key=lambda name: severity.get(name, len(FAILURES))))
        grouped[tally.name, tally.save, tally.load, tally.save_on, tally.load_on].append(tally)
    names, stacks = list(dict.fromkeys([*catalog().faults, *(key[0] for key in grouped)])), list(results.stacks)
    rows = []
    for key in sorted(grouped, key=lambda key: (names.index(key[0]), key[1] != key[2], stacks.index(key[1]))):
        (name, save, load, *on), tallies = key, grouped[key]
        scenario = catalog().faults.get(name) if tallies[0].workload else None
        if scenario and name.endswith(SEALED):
            continue
        titles = (stack_title(label, results.stacks[label]) for label in dict.fromkeys((save, load)))
        versions = ", restarted with ".join(titles)
        if on != [scenario.on if scenario else "1x1"] * 2:
            versions += f", on {' then '.join(dict.fromkeys(on))}"
        entries = {tally.fault: _entry(tally) for tally in tallies}
        unsafe = [fault for fault, entry in entries.items() if entry.state in FAILURES]
        sealed = _sealed_entry(unsafe, grouped.get((name + SEALED, *key[1:]), ())) if scenario and unsafe else None
        title = scenario.title if scenario else name
        workload = catalog().workloads.get(tallies[0].workload or "")
        rows.append(
            FaultRow(name, tallies[0].workload, workload.title if workload else "", title, versions, entries, sealed)
        )
    return rows


def fault_table(results: Results) -> Iterator[list[str]]:
    """Yield the headings and then each row, as text."""
    rows = fault_rows(results)
    faults = [fault for fault in COLUMNS if any(fault in row.entries for row in rows)]
    has_sealed = any(row.sealed for row in rows)
    yield ["Saved by", "Versions", *map(COLUMNS.__getitem__, faults), *(["Sealed"] if has_sealed else [])]
    for row in rows:
        entries = [*map(row.entries.get, faults), *([row.sealed] if has_sealed else [])]
        yield [row.name, row.versions, *(entry.text if entry else "" for entry in entries)]


def _entry(tally: Tally) -> FaultCell:
    counts = tally.verdicts
    tried = sum(count for verdict, count in counts.items() if verdict not in NOT_MEASURED)
    if not tried:
        return FaultCell("unknown", "not measured", tally.detail or NO_POINTS.get(tally.fault, ""))
    is_sampled = sum(counts.values()) < tally.points
    extent = count_of(tried, "point") + (f", sampled from {tally.points}" if is_sampled else "")
    failing = [v for v in FAILURES if counts.get(v) and (tally.fault, v) != ("damage", "load-error")]
    if not failing and counts.get("harness-error"):
        return FaultCell("unknown", "not known", f"{counts['harness-error']} points failed on our side")
    if not failing and tally.detail:
        return FaultCell("unknown", "not known", tally.detail)
    if not failing and tally.caveats:
        return FaultCell("care", "survives here", f"{extent}; but {'; and '.join(tally.caveats)}")
    if not failing:
        words = "noticed or harmless" if tally.fault == "damage" else "survives"
        return FaultCell("pass", words, extent)
    if tally.fault != "damage":
        note = f"at {sum(map(counts.__getitem__, failing))} of {extent}"
        return FaultCell(failing[0], " or ".join(STOP_WORDS[verdict] for verdict in failing), note, tally.findings)
    missed = tally.unchecked
    note = "" if missed is None else f"`check` misses {_harm_words(missed)}" if missed else "`check` notices each"
    note = "`check` misses that too" if missed == tally.unnoticed else note
    words = "unnoticed" if "corrupt" in failing else "crashes or hangs"
    return FaultCell(failing[0], f"{words}: {_harm_words(tally.unnoticed)}", note, tally.findings)


def _sealed_entry(unsafe: Sequence[Fault], sealed: Sequence[Tally]) -> FaultCell:
    entries = [_entry(tally) for tally in sealed if tally.fault in unsafe]
    if failing := next((entry for entry in entries if entry.state != "pass"), None):
        return failing
    if len(entries) < len(unsafe):
        return FaultCell("unknown", "not measured", "")
    tried = sum(sum(tally.verdicts.values()) for tally in sealed if tally.fault in unsafe)
    return FaultCell("pass", "passes", f"{tried} points")


def _harm_words(harms: Sequence[str]) -> str:
    return join_with_and(HARM_WORDS.get(harm, harm) for harm in harms)
