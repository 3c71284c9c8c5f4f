"""The published table of kills and damage is complete, and shows the known findings."""

from compat.findings.known import known_findings
from compat.model.verdicts import NOT_MEASURED
from compat.report.fault_table import fault_rows
from compat.subjects.workloads import catalog
from tests.published import published_report


def tally(name, stack, fault):
    key = name, stack, stack, fault
    [found] = (t for t in published_report().results.faults if (t.name, t.save, t.load, t.fault) == key)
    return found


def test_each_workload_was_killed_and_damaged_on_its_oldest_and_newest_stack():
    results = published_report().results
    for name in catalog().workloads.keys() & catalog().faults.keys():
        ran = {
            r.save for r in results.results if r.workload == name and r.save == r.load and r.verdict not in NOT_MEASURED
        }
        for framework in catalog().faults[name].frameworks:
            stacks = [label for label, info in results.stacks.items() if label in ran and info.framework == framework]
            for stack in (stacks[0], stacks[-1]):
                assert all(tally(name, stack, fault).verdicts for fault in ("kill", "full-disk", "damage"))
    assert not [each for each in results.faults if each.detail or "harness-error" in each.verdicts]


def test_the_known_silent_bugs_are_there():
    assert "dcp-overwrite-mixed" in tally("dcp", "torch2.16", "kill").findings
    for name in ("orbax-plain", "orbax-zarr3"):
        assert all("flip" in tally(name, stack, "damage").unnoticed for stack in ("0.6", "0.12"))
    for name in ("dcp", "torch-save"):
        found = tally(name, "torch2.16", "damage")
        assert {"flip", "zero"} <= set(found.unnoticed) - set(found.unchecked)
    assert ["remove" in tally("orbax-plain", stack, "damage").unnoticed for stack in ("0.6", "0.12")] == [True, False]
    assert not [each for each in published_report().results.faults if {"cut", "empty"} & set(each.unnoticed)]
    listed = {entry.id for entry in known_findings().values() if entry.needs_a_fault}
    assert {finding.id for finding in published_report().results.findings if finding.needs_a_fault} == listed


def test_a_download_installs_the_trainers_libraries():
    [finding] = (each for each in published_report().results.findings if each.id == "hf-unfinished-checkpoint")
    assert all("--with=transformers" in command for command in finding.example.commands)


def test_each_unsafe_save_passed_when_it_was_sealed():
    rows = fault_rows(published_report().results)
    unsafe = [row for row in rows if any(entry.state != "pass" for entry in row.entries.values())]
    assert {row.workload for row in unsafe} == {entry.workload for entry in catalog().faults.values() if entry.unsafe}
    assert {row.sealed.state for row in unsafe} == {"pass"}
