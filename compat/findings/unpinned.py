"""Describe the known findings that no pinned stack shows, because they need a swept release or another Python."""

from collections.abc import Collection

from compat.findings.known import known_findings
from compat.findings.script import with_short_script
from compat.model.measurements import Measurements
from compat.model.results import Example, Finding
from compat.stacks.catalog import Stack, as_pins, end_of
from compat.stacks.references import RELEASE, find_stacks


def unpinned_findings(measurements: Measurements, besides: Collection[str]) -> list[Finding]:
    """Return them with their scripts, if there is a sweep. Nothing is resolved or fetched for their commands."""
    if not measurements.sweeps:
        return []
    swept = {
        label: Stack(label=label, pins=as_pins(info.packages), python=info.python, cutoff=end_of(release.day))
        for sweep in measurements.sweeps.values()
        for (label, info), release in zip(sweep.stacks.items(), sweep.releases, strict=True)
    }
    found = []
    for entry in known_findings().values():
        if not entry.seen_with or entry.id in besides:
            continue
        named = find_stacks(label for label in entry.seen_with if not RELEASE.fullmatch(label))
        stacks = swept | {label: stack for label, [stack] in named.items()}
        if stacks.keys() >= set(entry.seen_with):
            save, load = entry.seen_with
            example = Example(
                save=save, load=load, save_on="1x1", load_on="1x1", case=entry.id, detail=entry.symptom[0]
            )
            fields = {"signature": entry.symptom[0], "example": with_short_script(example, entry, stacks)}
            found.append(
                Finding.model_validate(entry.finding_fields | fields | {"verdict": entry.verdict, "occurrences": ()})
            )
    return found
