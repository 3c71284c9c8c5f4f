"""What users stored with a release opens whole. Each folder here is named after the commit that wrote its files."""

import json
import shutil
from pathlib import Path

import pytest

from compat.findings.expectations import read_expectations
from compat.model.case import CaseFile
from compat.model.files import read_json, read_toml
from compat.model.measurements import read_measurements
from compat.model.results import read_results
from compat.planning.config import read_config
from compat.report.folder import DOCUMENTS
from compat.stacks.catalog import StackFile, named_stacks
from compat.stacks.references import find_stacks
from tests.conftest import slow

RELEASE = Path(__file__).parent / "c9efd33"
SECOND_RELEASE = RELEASE.with_name("e763f18")


def test_results_open_with_nothing_lost_and_are_drawn_and_compared(cli):
    stored = RELEASE / "report/results.json"
    assert json.loads(read_results(stored).model_dump_json()) == json.loads(stored.read_text())
    assert cli("report", stored, "--previous", stored).status == 0
    assert cli("reproduce", RELEASE / "plan-results.json").status == 0


def test_results_from_before_the_release_are_migrated(cli):
    stored = RELEASE.with_name("c19efdc") / "results.json"
    results = read_results(stored)
    assert [result.case for result in results.results if result.workaround] == ["workaround-keep-all-replicas"]
    assert results.findings[0].example.shows == (json.loads(stored.read_text())["findings"][0]["example"]["shows"],)
    assert cli("diff", stored, stored).status == 0


@pytest.mark.parametrize("release", [slow(RELEASE), SECOND_RELEASE], ids=lambda folder: folder.name)
def test_a_plan_gives_the_verdicts_that_it_gave(cli, release):
    done = cli("run", "--plan", release / "plan.json")
    before = read_results(release / "plan-results.json").results
    assert {r.key: r.verdict for r in read_results(done.out).results} == {r.key: r.verdict for r in before}
    assert cli("diff", release / "plan-results.json", done.out).status == 0


def test_the_answers_of_the_second_release_open_with_nothing_lost():
    stored = json.loads((SECOND_RELEASE / "answers.json").read_text())
    run = json.loads(read_measurements(SECOND_RELEASE, strict=True).run.model_dump_json())
    assert run == {"date": stored["started"], "stacks": stored["stacks"], "tables": stored["measurements"]}


@pytest.mark.slow
def test_a_checkpoint_that_the_second_release_kept_tells_right_from_wrong(cli):
    verify = ("verify", SECOND_RELEASE / "kept-jax", "--scenario", RELEASE / "kept_jax.py", "--load", "0.11")
    assert [cli(*verify, *more).verdicts for more in ((), ("--load-param", "scale=2"))] == [["pass"], ["corrupt"]]


def test_a_stopped_run_is_finished(cli, tmp_path):
    out = shutil.copytree(RELEASE / "report", tmp_path / "out", ignore=shutil.ignore_patterns(*DOCUMENTS))
    assert cli("run", "--resume", "--out", out, "--no-explain").status == 0
    assert [result.verdict for result in read_results(out).results] == ["corrupt"]


def test_a_case_keeps_its_id():
    case = read_json(RELEASE / "report/findings/key-collision/case.json", CaseFile).case
    assert case.id == read_results(RELEASE / "report").findings[0].example.case
    assert read_json(RELEASE / "case.json", CaseFile).case.id == "9820b9d6712d"


@pytest.mark.parametrize(("name", "stack"), [("torch", "torch2.13"), ("jax", "0.11")])
def test_a_kept_checkpoint_still_tells_right_from_wrong_and_says_what_it_cannot(cli, name, stack):
    verify = ("verify", RELEASE / f"kept-{name}", "--scenario", RELEASE / f"kept_{name}.py", "--load", stack)
    done = cli(*verify)
    assert (done.status, "kept in format 1" in done.results[0]["detail"]) == (0, True), done.output
    assert cli(*verify, "--load-param", "scale=2").verdicts == ["corrupt"]


def test_configuration_expectations_and_stacks():
    config = read_config(RELEASE / "ckpt-compat.toml")
    assert (config.load, config.extras) == (("production", "torch2.13"), ("einops",))
    assert config.own_stacks["production"].cutoff == "2025-02-25T23:59:59Z"
    assert [(run.id, run.load_on, run.parameters("load")) for run in config.scenario[0].runs()] == [
        ("scaled", on, {"scale": 2}) for on in ("1x1", "2x1")
    ]
    assert len(read_expectations(Path(*config.expect))) == 5
    [[stack]] = find_stacks([str(RELEASE / "requirements.txt")]).values()
    assert (stack.python, stack.cutoff) == ("3.11", "2024-09-25T23:59:59Z")
    for name, entry in read_toml(RELEASE / "stacks.toml", StackFile).stacks.items():
        assert set(entry.pins) <= set(named_stacks()[name].pins)
