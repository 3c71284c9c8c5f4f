"""Each known finding is one folder, and a mistake in it gives an error that names the file."""

import re
from collections import Counter

import pytest

from compat.findings.expectations import Where, has_feature
from compat.findings.known import (
    advice_for,
    known_findings,
    known_workarounds,
    read_findings,
    read_workarounds,
    variants_of,
    workaround_libraries,
)
from compat.model.errors import UsageError
from compat.model.files import MATRIX, revise
from compat.subjects import stored
from compat.subjects.stored import FINDINGS
from compat.subjects.workloads import catalog
from tests.findings import bug_reports

ENTRY = """
title = "It does not load"
reason = "A key was renamed."
nature = "pitfall"
workloads = "linen"
verdict = "load-error"
symptom = "the key was renamed"
needs = "hazard:tied"
"""
NAMES_A_WORKAROUND = ENTRY + 'workaround = "rename"'
WORKAROUND = 'advice = "Rename it."\nfile = "rename.py"\nfamilies = ["jax-jax"]\nwithout = {}'
SCENARIO = 'name = "renamed"\nfile = "rename.py"\nfamilies = ["jax-jax"]'


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Write files into a matrix/findings of the test's own, and read all that they describe."""
    root = tmp_path / "findings"
    monkeypatch.setattr(stored, "FINDINGS", root)

    def write_and_read(files):
        for name, text in {"order.txt": "", "a/finding.toml": ENTRY, "a/rename.py": "", **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        findings = read_findings(root)
        scenarios = stored.built_in_scenarios.__wrapped__()
        return findings, read_workarounds(root, findings), stored.stored_setups.__wrapped__(), scenarios

    return write_and_read


def test_a_new_folder_is_found_and_comes_after_those_that_have_an_order(read):
    files = {f"{name}/finding.toml": ENTRY for name in ("b", "y", "z")}
    findings, *_ = read(files | {"order.txt": "# A comment\nz\ngone\ny\n", "gone/__pycache__/old.pyc": ""})
    assert [finding.id for finding in findings.values()] == ["z", "y", "a", "b"]


def test_a_folder_brings_its_subject_and_a_workaround_that_another_can_name(read):
    files = {f"{name}/finding.toml": NAMES_A_WORKAROUND for name in "ab"}
    files |= {"a/workaround.toml": WORKAROUND, "a/scenario.toml": SCENARIO, "b/setup.toml": 'trainer = "linen"'}
    _, workarounds, setups, scenarios = read(files)
    assert {workarounds["rename"].file, workarounds["rename"].control.file} == {"findings/a/rename.py"}
    assert (scenarios["renamed"].file, setups["b"].id) == ("findings/a/rename.py", "linen:plain")


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        ("a/finding.toml", "title =", "is not valid TOML"),
        ("a/finding.toml", ENTRY + "flakey = true", "flakey"),
        ("a/finding.toml", ENTRY.replace('nature = "pitfall"', ""), "nature"),
        ("a/finding.toml", ENTRY.replace("symptom", "symtom"), "symtom: there is no such field"),
        ("a/finding.toml", ENTRY + 'id = "b"', "the folder's name is the id"),
        ("a/finding.toml", ENTRY.replace('"linen"', '"linnen"'), "no workload 'linnen'; there are linen, "),
        ("a/finding.toml", ENTRY + 'script = "gone.py"', "no file gone.py"),
        ("a/finding.toml", ENTRY + 'seen_with = ["0.6", "0.7"]', "give a `script`"),
        ("a/finding.toml", ENTRY + 'variant = { says = "So.", workloads = "nnx" }', "variant.workloads"),
        ("a/finding.toml", NAMES_A_WORKAROUND, "no workaround.toml beside it"),
        ("a/workaround.toml", WORKAROUND, "needs a name"),
        ("a/setup.toml", "trainer = 3", "trainer"),
        ("a/setup.toml", 'trainer = "linnen"', "no trainer 'linnen'"),
        ("a/setup.toml", 'trainer = "linen"\nhazards = ["tide"]', "no hazard 'tide'"),
        ("a/scenario.toml", SCENARIO.replace("rename.py", "gone.py"), "no file gone.py"),
        ("a/scenario.toml", SCENARIO.replace("renamed", "ddp"), "already a scenario 'ddp'"),
        ("a/scenario.toml", SCENARIO.partition("families")[0], "families"),
    ],
)
def test_a_mistake_is_reported_with_its_file(read, file, text, error):
    with pytest.raises(UsageError, match=f"{file}.*{error}"):
        read({file: text})


def test_a_folder_must_have_a_finding_toml(read):
    with pytest.raises(UsageError, match=r"cannot read .*b/finding\.toml"):
        read({"b/findings.toml": ENTRY})


def test_two_workarounds_cannot_share_a_name(read):
    folder = {"finding.toml": NAMES_A_WORKAROUND, "workaround.toml": WORKAROUND, "rename.py": ""}
    with pytest.raises(UsageError, match=r"b/workaround\.toml: another finding"):
        read({f"{name}/{file}": text for name in "ab" for file, text in folder.items()})


def test_each_folder_holds_only_files_that_are_read():
    names = {"finding.toml", "case.json", "setup.toml", "scenario.toml", "workaround.toml", "traceback.txt"}
    names |= {"report.md"}
    assert [path for path in FINDINGS.glob("*/*.*") if path.suffix != ".py" and path.name not in names] == []


def test_each_finding_has_a_subject_that_has_all_it_needs():
    subjects = stored.stored_subjects()
    named = {f"workload:{name}" for name in catalog().workloads}
    named |= {f"scenario:{name}" for name in stored.built_in_scenarios()}
    for finding in known_findings().values():
        by_name = [need for need in finding.needs if need.startswith(("scenario:", "workload:"))]
        if finding.needs_a_model and finding.id not in subjects:  # no one model shows it throughout its range
            continue
        assert (finding.id in subjects) != bool(by_name), finding.id
        if not by_name:
            assert all(has_feature(subjects[finding.id].features(), need) for need in finding.needs), finding.id
        elif not finding.needs_a_fault:
            assert all(has_feature(named, need) for need in by_name), finding.id


def test_each_bug_of_the_newest_stack_has_an_upstream_report_or_one_that_is_ready_to_file():
    present = [entry for entry in bug_reports.unreported_bugs() if bug_reports.choose_stacks(entry).has_bug]
    names = {entry.id for entry in present}
    assert {entry.id for entry in known_findings().values() if entry.report} == names, "see [report] in the docs"
    assert {path.parent.name for path in FINDINGS.glob("*/report.md")} == names, "run `nox -s bug-reports -- ID`"
    for entry in present:
        text, parts = bug_reports.report_path(entry).read_text(encoding="utf-8"), bug_reports.written_parts(entry)
        assert bug_reports.is_filled_with(text, parts), f"run `nox -s bug-reports -- {entry.id}`"
        assert not bug_reports.is_filled_with(text, parts | {"script": parts["script"].partition("\n")[2]})
        assert len(parts["script"].splitlines()) <= bug_reports.LONGEST_SCRIPT, entry.id
        assert not re.search(r"ckpt.compat|site-packages|(?<![\w.])/(tmp|home|root|Users)/", text), entry.id


@pytest.mark.parametrize(
    ("verdict", "where", "has_bug"),
    [
        ("load-error", {"save": "torch", "load": "torch"}, True),
        ("load-error", {"save": "torch<2.5", "load": "torch>=2.5"}, True),
        ("load-error", {"save": "torch>=98"}, True),
        ("load-error", {"save": "torch", "load": "torch<2.5"}, False),
        ("load-error", {"save": "torch<2.5", "load": "torch"}, False),
        ("save-error", {"save": "torch<2.5"}, False),
    ],
)
def test_a_range_tells_whether_the_newest_stack_is_to_blame(verdict, where, has_bug):
    entry = revise(known_findings()["dcp-tuple-shards"], verdict=verdict, where=(Where(**where),))
    assert bug_reports.choose_stacks(entry).has_bug == has_bug


def test_each_finding_says_what_to_do_or_why_nothing_can_be_done():
    entries = known_findings().values()
    assert [each.id for each in entries if not (advice_for(each) or each.convert)] == []
    assert [each.id for each in entries if each.advice and (each.workaround or each.needs_a_fault)] == []


def test_each_workaround_belongs_to_a_finding():
    assert {finding.workaround for finding in known_findings().values()} - {None} == known_workarounds().keys()


def test_a_variant_is_for_all_of_its_findings_workloads_unless_it_names_some():
    assert "hf-renamed-weights" in variants_of("hf-trainer")
    assert ["typed-key-save" in variants_of(name) for name in ("nnx", "linen")] == [True, False]


def test_a_workarounds_libraries_are_installed_only_beside_its_workloads():
    assert ["torchdata" in workaround_libraries({name}) for name in ("lightning", "keras")] == [True, False]


def test_each_workaround_and_its_control_take_their_parameters():
    for name, workaround in known_workarounds().items():
        assert workaround.runs(name) != workaround.control.runs(name), name


def test_no_two_python_files_share_a_name():
    """mypy checks matrix/ in one run, and a rank imports the files of several folders by their bare names."""
    assert [name for name, count in Counter(path.name for path in MATRIX.rglob("*.py")).items() if count > 1] == []


def test_the_docs_show_a_real_folder():
    page = (MATRIX.parent / "docs/adding-a-finding.md").read_text(encoding="utf-8")
    assert [path.name for path in (FINDINGS / "ddp-prefix").glob("*.toml") if path.read_text() not in page] == []
