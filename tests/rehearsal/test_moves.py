"""A user's own trainer is a cell of the matrix: another stack, another topology, or a kill."""

import json

import pytest

from tests.conftest import slow
from tests.rehearsal import planted_jax, planted_torch


def command_of(kind, flaw=""):
    cases = (*planted_torch.PLANTED, *planted_jax.PLANTED)
    [case] = [case for case in cases if (case["kind"], case["flaw"]) == (kind, flaw)]
    return case["start"], "--restart", case["restart"] or case["start"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        slow("linen-sharded", "--save 0.6 --load 0.11 --save-on 1x4 --load-on 1x2"),
        slow("linen", "--save 0.6 --load 0.6 --save-on 1x1 --load-on 1x2"),
        slow("ddp-any-ranks", "--save torch2.13 --save-on 2x1 --load-on 1x1"),
        slow("fsdp-any-ranks", "--save torch2.13 --save-on 2x1 --load-on 1x1"),
    ],
)
def test_a_flawless_trainer_resumes_elsewhere(rehearse, kind, options):
    found = rehearse(*command_of(kind), *options.split()).found
    assert (found["answer"], found["cause"]) == ("yes", None), found
    assert "within the tolerance" in found["remarks"][0]


@pytest.mark.slow
@pytest.mark.parametrize(("flaw", "lost"), [("half-precision", "weights"), ("stream-rewound", "data")])
def test_a_flaw_of_the_trainer_is_not_blamed_on_the_move(rehearse, flaw, lost):
    options = ["--save", "0.6", "--load", "0.11", "--save-on", "1x4", "--load-on", "1x2"]
    found = rehearse(*command_of("linen-sharded", flaw), *options).found
    assert (found["lost"], found["cause"]) == ([lost], "trainer"), found


@pytest.mark.slow
def test_a_restart_that_fails_on_more_ranks_is_blamed_on_the_topology(rehearse):
    found = rehearse(
        *command_of("fsdp-any-ranks"), *["--save", "torch2.13", "--save-on", "1x1", "--load-on", "2x1"]
    ).found
    assert (found["answer"], found["cause"]) == ("no", "topology")
    assert "Missing key in checkpoint state_dict: rng_1" in found["output"]


@pytest.mark.slow
def test_controls_tell_the_topology_from_the_version(rehearse):
    options = ["--save", "0.6", "--load", "0.11", "--save-on", "1x1", "--load-on", "1x2"]
    found = rehearse("python smallest.py {dir} one-device", *options).found
    assert (found["answer"], found["lost"], found["cause"]) == ("no", ["weights"], "topology")


@pytest.mark.slow
def test_ranks_that_the_command_itself_changes_are_compared_whole(rehearse):
    start = command_of("fsdp-any-ranks")[0]
    first, second = (start.replace("{processes}", count) for count in "21")
    assert rehearse(first, "--restart", second, "--save", "torch2.13").found["answer"] == "yes"


def test_a_topology_that_did_not_run_is_refused(cli, rehearse, smallest):
    done = cli("rehearse", "--start", smallest, "--save-on", "2x1")
    assert done.status == 2
    assert "--save-on is 2x1, but the command trained on 1x1" in done.output


def test_a_save_that_writes_in_place_does_not_survive_a_kill(rehearse, smallest):
    done = rehearse(smallest, "--fault", "kill", "--allow", "weights")
    assert (done.status, done.found["answer"]) == (1, "no")
    [failed] = [kill for kill in done.found["kills"] if not kill["survives"]]
    assert failed["before"] == "it wrote to `state.pkl`"
    assert "EOFError" in failed["detail"]


@pytest.mark.parametrize(
    ("command", "stack"),
    [
        slow("python smallest.py {dir} atomic", "0.6"),
        slow("python quirky.py {dir} one-file atomic dropout", "torch2.13"),
    ],
)
def test_a_save_that_is_renamed_survives_every_kill(rehearse, command, stack):
    found = rehearse(command, "--save", stack, "--fault", "kill", "--points", 4).found
    assert found["answer"] == "yes", found
    assert len(found["kills"]) >= 2
    assert all(kill["survives"] for kill in found["kills"])


@pytest.mark.slow
def test_orbax_survives_kills_during_an_asynchronous_save(rehearse):
    found = rehearse(*command_of("linen-sharded"), "--save", "0.11", "--fault", "kill", "--points", 5).found
    assert found["answer"] == "yes", found
    assert len(found["kills"]) == 5


@pytest.mark.slow
def test_zero_does_not_resume_on_fewer_ranks(rehearse):
    found = rehearse(*command_of("zero-2"), "--save", "torch2.13", "--save-on", "2x1", "--load-on", "1x1").found
    assert (found["answer"], found["cause"]) == ("no", "topology"), found
    assert "ZeRORuntimeException" in json.dumps(found)
