"""The published sweeps are complete, and the known findings agree with them."""

from packaging.version import Version

from compat.findings.known import known_findings
from compat.model.files import PUBLISHED
from compat.model.libraries import libraries
from compat.model.measurements import STORE, read_measurements
from compat.workflows.sweep.axes import chosen_axes


def test_every_axis_is_published():
    assert read_measurements(PUBLISHED).sweeps.keys() == {axis.name for axis in chosen_axes([])}


def test_each_published_axis_is_whole_and_the_known_findings_agree_with_it():
    sweeps, entries = read_measurements(PUBLISHED).sweeps, known_findings()
    assert (PUBLISHED / STORE).stat().st_size < 3e6
    for sweep in sweeps.values():
        verdicts = [each for table in sweep.tables for each in table.verdicts]
        assert Version(sweep.releases[0].version) <= Version(libraries()[sweep.library].first_release)
        assert not [a for a in verdicts if a.unlisted or "harness-error" in a.parts.values()]
        assert {name for each in verdicts for name in each.findings} <= entries.keys()
        # Without a series, no release has shown it, so the sweep says nothing of its range.
        for name, found in ((name, found) for name, found in sweep.ranges.items() if found.series):
            measured = {" and ".join(map(" ".join, each.responsible.items())) for each in found.boundaries}
            stated = entries[name].first_changed
            assert set(stated.split("; ") if stated else ()) == measured, name
