"""The published sweeps are complete, and the known findings agree with them."""

from packaging.version import Version

from compat.findings.known import known_findings
from compat.model.files import PUBLISHED
from compat.model.libraries import libraries
from compat.model.measurements import STORE, read_measurements
from compat.workflows.sweep.flow import chosen_releases


def test_the_published_sweep_is_whole_and_the_known_findings_agree_with_it():
    sweeps, entries = read_measurements(PUBLISHED).sweeps, known_findings()
    assert sweeps.keys() == chosen_releases([]).keys()
    assert (PUBLISHED / STORE).stat().st_size < 3e6
    for library, sweep in sweeps.items():
        verdicts = [each for table in sweep.tables for each in table.verdicts]
        assert Version(sweep.releases[0].version) <= Version(libraries()[library].first_release)
        assert not [a for a in verdicts if a.unlisted or "harness-error" in a.parts.values()]
        assert {name for each in verdicts for name in each.findings} <= entries.keys()
        for name, found in sweep.ranges.items():
            measured = {" and ".join(map(" ".join, each.responsible.items())) for each in found.boundaries}
            stated = entries[name].first_changed
            assert set(stated.split("; ") if stated else ()) == measured, name
