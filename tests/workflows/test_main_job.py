"""Real saves by Orbax 0.6 and real loads by Orbax 0.11."""

import json
from pathlib import Path

import jsonschema
import pytest

from compat.engine.evaluate import Evaluator
from compat.findings.script import script_files
from compat.model.case import leaves
from compat.model.results import read_results
from compat.model.verdicts import COMPARED
from compat.processes.pool import Pool
from compat.subjects.subject import Trial
from compat.subjects.trees.generate import generate
from compat.subjects.trees.subject import TreeSubject
from compat.subjects.workloads import catalog
from compat.workflows.grid import stack_info
from compat.workflows.reproduce import run_script

ROOT = Path(__file__).parents[2]


def test_it_passes_with_nothing_unexpected_or_stale(main_job):
    assert main_job.status == 0, main_job.output
    assert "harness-error" not in main_job.verdicts
    assert main_job.data["stale"] == []
    assert "orbax-checkpoint 0.6.4" in main_job.stdout
    assert "orbax-checkpoint 0.11.40" in main_job.stdout


def test_most_cases_reach_the_comparison_and_some_use_several_processes(main_job):
    cases = [result for result in main_job.results if result["kind"] == "case"]
    assert len([result for result in main_job.results if result["kind"] != "scenario"]) >= 200
    assert sum(result["verdict"] in COMPARED for result in cases) >= 0.7 * len(cases)
    assert any(r["verdict"] == "pass" and "1" not in (r["save_on"][0], r["load_on"][0]) for r in cases)


def test_results_are_unique_fit_the_shipped_schema_and_hold_no_local_path(main_job):
    jsonschema.validate(main_job.data, json.loads((ROOT / "docs/results.schema.json").read_text()))
    results = read_results(main_job.out).results
    assert len({result.key for result in results}) == len(results)
    for name in ("results.json", "index.html"):
        text = (main_job.out / name).read_text()
        assert not [path for path in (Path.home(), ROOT, main_job.out) if f"{path}/" in text]


def test_causes_come_from_controls_and_workarounds_were_run(main_job):
    places = {finding["id"]: finding["occurrences"][0] for finding in main_job.data["findings"]}
    assert (places["no-target"]["cause"], places["no-target"]["workaround"]) == ("topology", "pass")
    assert (places["prng-default"]["cause"], places["prng-default"]["workaround"]) == ("version", "pass")
    assert (places["host-local"]["cause"], places["host-local"]["workaround"]) == ("stack", "pass")
    draw = next(result for result in main_job.results if result["case"] == "random-draw")
    assert draw["detail"].startswith("the state came back, but the run goes on differently")


def test_each_workload_gets_a_verdict_for_each_part_in_each_move(main_job):
    parts = {}
    for result in main_job.results:
        if "workload" in result and result["move"] != "rollback":
            parts.setdefault(result["workload"], []).append(tuple(result["parts"].values()))
    other_numbers = [("pass", "pass", "corrupt")] * 4
    expected = {
        **dict.fromkeys(("linen", "pmap", "msgpack", "equinox", "keras"), other_numbers),
        "nnx": [("load-error",) * 3] * 4,
        "safetensors": [("pass",)] * 4,
    }
    assert {name: parts[name] for name in expected} == expected
    assert parts.keys() == {setup.workload for setup in catalog().workload_setups("jax-jax")}


def test_pmap_resumes_on_eight_and_four_devices_and_from_two_hosts(main_job):
    results = read_results(main_job.out)
    passed = [r for r in results.results if r.verdict == "pass" and r.case in results.cases]
    pmap = [r for r in passed if results.cases[r.case].save.format == "pmap"]
    assert {("1x8", "1x8"), ("1x8", "1x4")} <= {(result.save_on, result.load_on) for result in pmap}
    assert any(r.save_on.startswith("2x") and "processes that wrote data: 0" in r.detail for r in pmap)


@pytest.mark.slow
def test_the_search_alone_finds_the_key_collision_and_its_script_shows_it(cli, environments):
    topologies = ("--save-on", "1x2", "--load-on", "1x2")
    done = cli("run", "--save", "0.6", "--load", "0.11", *topologies, "--examples", 10, "--no-known", "--no-scenarios")
    assert done.status == 1
    results = read_results(done.out)
    [finding] = [each for each in results.findings if "key:dot-twin" in each.needs]
    assert finding.verdict == "corrupt"
    assert len(leaves(results.cases[finding.example.case].tree)) == 2
    assert "import compat" not in finding.example.files["reproduce.py"]
    step, output = run_script(finding.example.files, {"save": environments["0.6"], "load": environments["0.11"]})
    assert step == "load"
    assert "1.0 on rank 0, expected 11.0" in output or "11.0 on rank 0, expected 1.0" in output


def test_the_script_of_a_passing_case_passes(environments):
    [case] = generate(("jax", "jax"), 1, 0, ["2x2"], ["1x3"])
    held = {name: stack_info(environments[name].stack, environments[name]) for name in ("0.6", "0.11")}
    files = script_files(Trial(TreeSubject(case), "0.6", "0.11"), held)
    step, output = run_script(files, {"save": environments["0.6"], "load": environments["0.11"]})
    assert (step, output.splitlines()[-1]) == (None, "The state came back as it was saved.")


@pytest.mark.slow
def test_fresh_processes_give_the_verdicts_of_reused_ones(main_job, environments, monkeypatch):
    monkeypatch.setenv("CKPT_COMPAT_NO_FORK", "1")
    results = read_results(main_job.out)
    light = [r for r in results.results if r.kind == "case" and r.save_on[0] == r.load_on[0] == "1"]
    for result in {result.verdict: result for result in light}.values():
        with Pool(120, 2) as pool:
            outcome = Evaluator(pool, environments).outcome(
                Trial(TreeSubject(results.cases[result.case]), "0.6", "0.11")
            )
        assert outcome.verdict == result.verdict
