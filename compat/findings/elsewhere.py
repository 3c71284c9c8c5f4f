"""The known findings that no pinned stack shows: those of the sweep, and of another Python."""

from collections.abc import Collection

from compat.findings.known import known_findings
from compat.findings.script import with_short_script
from compat.model.results import Example, Finding
from compat.model.sweep import Sweep
from compat.stacks.catalog import Stack, as_pins, end_of
from compat.stacks.references import RELEASE, find_stacks


def findings_seen_elsewhere(sweep: Sweep, besides: Collection[str]) -> list[Finding]:
    """They go with a report that has the sweep beside it. Nothing is resolved or fetched for their commands."""
    if not sweep.families:
        return []
    swept = {
        (label := f"{package}=={release.version}"): Stack(
            label=label, pins=as_pins(release.packages), python=release.python, cutoff=end_of(release.day)
        )
        for package, family in sweep.families.items()
        for release in family.releases
        if release.packages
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
