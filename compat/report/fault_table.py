"""The table of kills and damage: for each way to save and each pair of versions, what it survives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compat.checkpoints.identified import counted
from compat.model.faults import Fault
from compat.model.files import revise
from compat.model.results import Results, Tally
from compat.model.verdicts import FAILURES, NOT_MEASURED
from compat.report.words import MARKS, listed, stack_title
from compat.subjects.faults.ways import SAFE, ways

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
class Entry:
    """What one fault came to."""

    state: str
    words: str
    note: str
    findings: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return f"{MARKS[self.state]} {self.words}" + (f" ({self.note})" if self.note else "")


@dataclass(frozen=True)
class Row:
    name: str
    workload: str | None
    title: str
    versions: str
    entries: dict[Fault, Entry]
    safe: Entry | None  # its sealed form, under the faults that it does not survive itself


def survival_rows(results: Results) -> list[Row]:
    grouped: dict[tuple[str, ...], list[Tally]] = defaultdict(list)
    gravity = {finding.id: FAILURES.index(finding.verdict) for finding in results.findings}
    for each in results.faults:
        # An entry's words begin with the worst that happens, and lead to its first finding.
        tally = revise(each, findings=sorted(each.findings, key=lambda name: gravity.get(name, len(FAILURES))))
        grouped[tally.name, tally.save, tally.load, tally.save_on, tally.load_on].append(tally)
    names, stacks = list(dict.fromkeys([*ways(), *(key[0] for key in grouped)])), list(results.stacks)
    rows = []
    for key in sorted(grouped, key=lambda key: (names.index(key[0]), key[1] != key[2], stacks.index(key[1]))):
        (name, save, load, *on), tallies = key, grouped[key]
        way = ways().get(name) if tallies[0].workload else None
        if way and name.endswith(SAFE):
            continue
        titles = (stack_title(label, results.stacks[label]) for label in dict.fromkeys((save, load)))
        versions = ", restarted with ".join(titles)
        if on != [way.on if way else "1x1"] * 2:
            versions += f", on {' then '.join(dict.fromkeys(on))}"
        entries = {tally.fault: _entry(tally) for tally in tallies}
        unsafe = [fault for fault, entry in entries.items() if entry.state in FAILURES]
        safe = _safe(unsafe, grouped.get((name + SAFE, *key[1:]), ())) if way and unsafe else None
        rows.append(Row(name, tallies[0].workload, way.title if way else name, versions, entries, safe))
    return rows


def survival_table(results: Results) -> Iterator[list[str]]:
    """As text, with the headings first."""
    rows = survival_rows(results)
    faults = [fault for fault in COLUMNS if any(fault in row.entries for row in rows)]
    has_safe = any(row.safe for row in rows)
    yield ["Saved by", "Versions", *map(COLUMNS.__getitem__, faults), *(["Sealed"] if has_safe else [])]
    for row in rows:
        entries = [*map(row.entries.get, faults), *([row.safe] if has_safe else [])]
        yield [row.name, row.versions, *(entry.text if entry else "" for entry in entries)]


def _entry(tally: Tally) -> Entry:
    counts = tally.verdicts
    tried = sum(count for verdict, count in counts.items() if verdict not in NOT_MEASURED)
    if not tried:
        return Entry("unknown", "not measured", tally.detail or NO_POINTS.get(tally.fault, ""))
    extent = counted(tried, "point") + (f", sampled from {tally.points}" if sum(counts.values()) < tally.points else "")
    failing = [v for v in FAILURES if counts.get(v) and (tally.fault, v) != ("damage", "load-error")]
    if not failing and counts.get("harness-error"):
        return Entry("unknown", "not known", f"{counts['harness-error']} points failed on our side")
    if not failing and tally.detail:
        return Entry("unknown", "not known", tally.detail)
    if not failing and tally.caveats:
        return Entry("care", "survives here", f"{extent}; but {'; and '.join(tally.caveats)}")
    if not failing:
        words = "noticed or harmless" if tally.fault == "damage" else "survives"
        return Entry("pass", words, extent)
    if tally.fault != "damage":
        note = f"at {sum(map(counts.__getitem__, failing))} of {extent}"
        return Entry(failing[0], " or ".join(STOP_WORDS[verdict] for verdict in failing), note, tally.findings)
    missed = tally.unchecked
    note = "" if missed is None else f"`check` misses {_harms(missed)}" if missed else "`check` notices each"
    note = "`check` misses that too" if missed == tally.unnoticed else note
    words = "unnoticed" if "corrupt" in failing else "crashes or hangs"
    return Entry(failing[0], f"{words}: {_harms(tally.unnoticed)}", note, tally.findings)


def _safe(unsafe: Sequence[Fault], sealed: Sequence[Tally]) -> Entry:
    entries = [_entry(tally) for tally in sealed if tally.fault in unsafe]
    if failing := next((entry for entry in entries if entry.state != "pass"), None):
        return failing
    if len(entries) < len(unsafe):
        return Entry("unknown", "not measured", "")
    tried = sum(sum(tally.verdicts.values()) for tally in sealed if tally.fault in unsafe)
    return Entry("pass", "passes", f"{tried} points")


def _harms(harms: Sequence[str]) -> str:
    return listed(HARM_WORDS.get(harm, harm) for harm in harms)
