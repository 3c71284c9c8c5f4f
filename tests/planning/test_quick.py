"""A quick run has the cases, and the workloads of Orbax or torch on the same devices."""

import json


def test_it_keeps_the_cases_and_drops_the_slow_subjects(cli, tmp_path):
    assert cli("plan", "--save", "0.6", "--load", "0.11", "--quick", "--examples", "40").status == 0
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert len(plan["cases"]["jax-jax"]) > 40
    assert (plan["scenarios"], plan.get("pairs")) == ({"jax-jax": []}, None)
    setups = [(each["workload"], each["move"]) for each in plan["setups"]["jax-jax"]]
    assert setups == [("linen", "same"), ("nnx", "same"), ("pmap", "same")]


def test_it_refuses_another_choice_of_subjects(cli):
    done = cli("plan", "--save", "0.6", "--load", "0.11", "--quick", "--workload", "nnx")
    assert (done.status, "--quick chooses its own" in done.output) == (2, True)
