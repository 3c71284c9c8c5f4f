"""A library's bug comes with a short script, which one download writes and runs."""

import subprocess

import pytest

from compat.findings.known import known_findings
from compat.findings.script import download_pieces
from compat.model.files import revise
from compat.model.results import Example, Finding
from compat.workflows.reproduce import reproduce, shows_finding
from tests.published import published_report

BUGS = [entry for entry in known_findings().values() if entry.nature == "fault"]


def test_each_finding_has_a_nature_and_each_bug_a_short_script():
    assert all(entry.nature for entry in known_findings().values())
    for entry in BUGS:
        text = entry.script_text()
        assert text, entry.id
        has_ranks = any(starter in text for starter in ("spawn(", "start_processes(", "Popen(", "Process("))
        assert len(text.splitlines()) <= (60 if has_ranks else 30), entry.id
        assert "compat" not in text, entry.id


@pytest.mark.slow
def test_a_download_shows_its_finding_with_uv_alone():
    [finding] = [each for each in published_report().results.findings if each.id == "key-collision"]
    shown, output = reproduce(finding, None)
    assert shown, output


def test_a_download_writes_any_text_as_it_is(tmp_path):
    files = {"-a b/$(touch x).py": "`touch y` $HOME \\\nEND_OF_FILE\nEND_OF_FILE_\n'\n", "é.txt": "ü\n"}
    example = Example(save="a", load="b", save_on="1x1", load_on="1x1", case="c", detail="", files=files)
    subprocess.run(["sh", "-c", "".join(download_pieces(example)), "sh", tmp_path], cwd=tmp_path, check=True)
    assert {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()} == files


def test_an_error_is_recognised_with_torchs_rank_before_each_of_its_lines():
    [finding] = (each for each in published_report().results.findings if each.id == "safetensors-tied")
    kind, _, message = finding.example.detail.partition(": ")
    assert shows_finding(finding, "save", f"[rank0]: {kind}: \n[rank0]:      {message}\n")
    assert not shows_finding(finding, "save", f"[rank0]: {kind}: \n[rank0]:      No space left\n")


def test_a_short_script_may_fail_in_either_step_if_its_stack_does_not_import():
    entry = known_findings()["nnx-import-jax-0.12.2"]
    example = Example(save="a", load="b", save_on="1x1", load_on="1x1", case="c", detail="", short=True)
    fields = {"verdict": entry.verdict, "signature": "", "example": revise(example, shows=entry.symptom)}
    finding = Finding.model_validate(entry.finding_fields | fields | {"occurrences": ()})
    for action in ("save", "load"):
        assert shows_finding(finding, action, "ImportError: cannot import name '_registry' from 'jax._src.tree_util'")
        assert not shows_finding(finding, action, "ModuleNotFoundError: No module named 'flax'")
