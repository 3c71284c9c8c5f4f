"""`run` keeps the scenario contract, and gives the documented exit statuses."""

import sys

import pytest

from compat.cli import TOPICS
from compat.cli import cli as commands
from tests.conftest import PLAIN, ROUND_TRIP

EXPECTED = """
[[finding]]
id = "ours"
title = "Known"
reason = "Because."
verdict = "corrupt"
symptom = "wrong value"
needs = "scenario:s"
"""
WRONG = ROUND_TRIP.replace('{"n": 7}', '{"n": 8}')


def test_one_result_for_each_pair_of_topologies(cli, write):
    done = cli("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP), "--load-on", "1x1", "--load-on", "3X1")
    assert done.status == 0
    assert [(r["case"], r["kind"], r["save_on"], r["load_on"], r["verdict"]) for r in done.results] == [
        ("s", "scenario", "1x1", "1x1", "pass"),
        ("s", "scenario", "1x1", "3x1", "pass"),
    ]
    assert "/" not in done.results[0]["save"]


def test_nothing_passes_from_save_to_load_but_a_private_copy_of_the_files(cli, write):
    write("own/compat.py", "memory = []")
    source = """
        import os, compat
        def save(directory):
            compat.memory.append(1)
            (directory / "file").touch()
            return {"memory": 0, "world": "1"}
        def load(directory):
            (directory / "file").unlink()
            return {"memory": len(compat.memory), "world": os.environ["WORLD_SIZE"]}
        """
    done = cli("run", *PLAIN, "--scenario", write("own/s.py", source), "--load-on", "1x1", "--load-on", "1x2")
    assert done.verdicts == ["pass", "pass"], done.output


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("return {'n': 8}", "corrupt"),
        ("return {'n': 7.0}", "changed"),
        ("raise ValueError('no')", "load-error"),
        ("raise ValueError(chr(0xDCFF))", "load-error"),
        ("raise SystemExit(0)", "load-error"),
        ("__import__('os').abort()", "crash"),
    ],
)
def test_a_failure_gives_status_1_and_a_script_that_shows_it(cli, write, body, verdict):
    done = cli("run", *PLAIN, "--scenario", write("s.py", f"{ROUND_TRIP}\ndef load(directory):\n    {body}"))
    assert (done.status, done.verdicts) == (1, [verdict])
    if "SystemExit" not in body:
        assert cli("reproduce", done.out, "--stack", sys.executable).status == 0


def test_a_script_tells_a_key_with_a_slash_from_the_path_that_it_spells(cli, write):
    file = write("s.py", "save, load = (lambda _, n=n: {'a': {'b': n}, 'a/b': 2} for n in (1, 2))")
    assert cli("reproduce", cli("run", *PLAIN, "--scenario", file).out, "--stack", sys.executable).status == 0


def test_a_missing_requirement_is_unsupported_and_nothing_compared_is_status_1(cli, write):
    done = cli("run", *PLAIN, "--scenario", write("s.py", f'REQUIRES = ["absent"]\nimport absent\n{ROUND_TRIP}'))
    assert (done.status, done.verdicts) == (1, ["unsupported"])


def test_a_failure_that_comes_and_goes_is_flaky(cli, write, tmp_path):
    load = f"def load(directory):\n    seen = Path({str(tmp_path / 'seen')!r})\n    n = 7 if seen.exists() else 8\n"
    source = f"from pathlib import Path\n{ROUND_TRIP}\n{load}    seen.touch()\n    return {{'n': n}}"
    done = cli("run", *PLAIN, "--scenario", write("s.py", source))
    assert (done.status, done.data["findings"][0]["flaky"]) == (1, True)


def test_parameters_reach_each_side(cli, write):
    file = write("s.py", "def save(directory, dp):\n    return dp * 2\ndef load(directory, tp):\n    return tp")
    assert cli("run", *PLAIN, "--scenario", file, "--save-param", "dp=4", "--load-param", "tp=8").status == 0
    refused = cli("run", *PLAIN, "--scenario", file)
    assert (refused.status, "argument: 'dp'" in refused.output, "--save-param" in refused.output) == (2, True, True)


def test_expectations_and_fail_on_decide_the_status_only(cli, write):
    arguments = ("run", *PLAIN, "--scenario", write("s.py", WRONG))
    expected = cli(*arguments, "--expect", write("e.toml", EXPECTED))
    assert (expected.status, expected.verdicts) == (0, ["corrupt"])
    assert cli(*arguments, "--fail-on", "crash,load-error").status == 0
    write("s.py", ROUND_TRIP)
    assert "Stale expectation ours" in cli(*arguments, "--expect", "e.toml").output


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("def save(directory): return 1", (), "no function load"),
        (f"REQUIRES = ['numpy<2']\n{ROUND_TRIP}", (), "REQUIRES takes"),
        ("def save(:", (), "not valid Python"),
        (f"import absent\n{ROUND_TRIP}", (), "does not import"),
        (ROUND_TRIP.replace('return {"n": 7}', "pass"), (), "no value to compare"),
        (
            "import os\ndef save(d): return os.environ['RANK']\ndef load(d): return '0'",
            ("--save-on", "2x1"),
            "every rank",
        ),
        (ROUND_TRIP, ("--save-on", "2by4"), "not a topology"),
        (ROUND_TRIP, ("--save-on", "5000x1"), "over the limit"),
        (ROUND_TRIP, ("--load", "0.99"), "unknown stack"),
        (ROUND_TRIP, ("--expect", "s.py"), "not valid TOML"),
        (ROUND_TRIP, ("--timeout", "nan"), "seconds"),
        (ROUND_TRIP, ("--save-param", "name=\udcff"), "not text"),
        (ROUND_TRIP, ("--shard", "3/2"), "I/N"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, write, source, options, message):
    done = cli("run", *PLAIN, "--scenario", write("s.py", source), *options)
    assert done.status == 2
    assert message in done.output
    assert not (done.out / "results.json").exists()


def test_a_project_config_gives_the_stacks_scenarios_and_expectations(cli, write):
    write("gate/s.py", WRONG)
    write("gate/e.toml", EXPECTED)
    config = f'save = "{sys.executable}"\nload = "{sys.executable}"\nexpect = "e.toml"\n'
    config += '[[scenario]]\nfile = "s.py"\nload_on = "2x1"'
    done = cli("run", "--config", write("gate/ckpt-compat.toml", config))
    assert (done.status, done.results[0]["load_on"], done.verdicts) == (0, "2x1", ["corrupt"])


def test_a_failing_scenario_gets_its_verdict_before_its_controls_run(cli, write):
    done = cli("run", *PLAIN, "--scenario", write("s.py", "save = lambda _: 1\nload = lambda _: 2"))
    said = done.output.removeprefix(done.stdout)
    assert said.index("s: corrupt from ") < said.index("Running the controls") < said.index("The controls are done")


def test_the_help_lists_each_command_under_one_topic():
    assert sorted(name for names in TOPICS.values() for name in names) == sorted(commands.commands)
