"""Real processes are killed at real file operations, and their restart is judged."""

import os
import sys
from pathlib import Path

import psutil
import pytest

import compat
from compat.model.results import read_results
from compat.planning.config import Config
from compat.planning.request import build_stacks, chosen_stacks
from compat.worker.faults.points import BLOCKED, LOST, MIXED, UNSAID
from compat.workflows.reproduce import reproduce
from tests.conftest import PLAIN, run_command

SAVERS = Path(__file__).with_name("savers.py")
HOWS = ("in_place", "two_renames", "marker_first", "right", "by_absolute_path", "beside", "locking", "swallowing")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    (folder / "tmp").mkdir()
    entries = [
        f'[[scenario]]\nfile = "{SAVERS}"\nname = "{how}"\n'
        f'save_params = {{ how = "{how}" }}\nload_params = {{ how = "{how}" }}\n'
        for how in (*HOWS, "hard_linked", "making_room", "moving_in", "in_a_thread", "for_each_rank")
    ]
    (folder / "ckpt-compat.toml").write_text("".join(entries) + 'save_on = "2x1"\nload_on = "2x1"\n')
    faults = [word for fault in ("kill", "next-save", "full-disk") for word in ("--fault", fault)]
    return run_command(folder, "run", *PLAIN, *faults, TMPDIR=str(folder / "tmp"))


def told(done, name, how="kill"):
    return [(r["verdict"], r["detail"]) for r in done.results if r["case"].startswith(f"{name}: {how},")]


def test_writing_in_place_loses_the_last_checkpoint(searched):
    (first, before), (second, after) = told(searched, "in_place")
    assert (first, before) == ("pass", "killed rank 0 before it opened `all`: step 1 came back")
    assert second == "load-error"
    assert after.startswith("killed rank 0 before it wrote to `all`: step 1 is lost too (JSONDecodeError")
    assert searched.status == 1
    assert {result["kind"] for result in searched.results} == {"kill"}


def test_two_renames_give_a_mixture(searched):
    found = told(searched, "two_renames")
    assert [verdict for verdict, _ in found] == ["pass"] * 3 + ["corrupt"] * 3
    assert found[-1][1] == "killed rank 0 before it renamed `b.tmp` to `b`: `b` is step 1, but `w` is step 2"
    assert found[-1][1] in searched.stdout


def test_a_marker_that_comes_first_is_caught(searched):
    assert [verdict for verdict, _ in told(searched, "marker_first")] == ["pass"] * 3 + ["load-error"] * 2


@pytest.mark.parametrize(("name", "points"), [("right", 3), ("by_absolute_path", 5)])
def test_a_right_saver_passes_at_every_point(searched, name, points):
    assert [verdict for verdict, _ in told(searched, name)] == ["pass"] * points
    assert [verdict for verdict, _ in told(searched, name, "full-disk")] == ["pass"] * (points - 1)


def test_a_random_name_is_found_again(searched):
    assert told(searched, "by_absolute_path")[0][1] == "killed rank 0 before it opened `*.json`: step 1 came back"


def test_operations_beside_the_folder_and_after_save_has_returned_count(searched):
    lost = [detail for verdict, detail in told(searched, "beside") if verdict == "load-error"]
    assert [detail.partition(":")[0] for detail in lost] == ["killed rank 0 before it renamed `../new` to `.`"]
    assert [verdict for verdict, _ in told(searched, "in_a_thread")] == ["pass", "load-error"]


def test_what_a_kill_leaves_can_block_the_next_save(searched):
    found = told(searched, "locking")
    assert [verdict for verdict, _ in found] == ["pass"] + ["save-error"] * 4
    assert "step 2 came back, but the save of step 3 then fails (FileExistsError" in found[-1][1]


def test_a_save_that_hides_a_full_disk_is_silently_wrong(searched):
    assert {verdict for verdict, _ in told(searched, "swallowing")} == {"pass"}
    assert {verdict for verdict, _ in told(searched, "swallowing", "full-disk")} == {"corrupt"}


def test_a_hard_link_still_ties_the_steps(searched):
    assert [verdict for verdict, _ in told(searched, "hard_linked")] == ["pass", "load-error"]


def test_a_save_on_a_full_disk_is_waited_for(searched):
    assert [verdict for verdict, _ in told(searched, "making_room", "full-disk")] == ["load-error"] * 2


def test_a_pass_names_what_it_cannot_vouch_for(searched):
    assert [each["name"] for each in searched.data["faults"] if "caveats" in each] == ["moving_in"]
    assert "survives here (1 point; but it moves a file in" in searched.stdout


def test_one_rank_is_killed_while_the_other_goes_on_and_ranks_take_turns(searched):
    assert [verdict for verdict, _ in told(searched, "for_each_rank")] == ["corrupt"] * 6
    assert [verdict for verdict, _ in told(searched, "for_each_rank", "kill-all")] == ["pass"] * 3 + ["corrupt"] * 3


def test_each_finding_replays_and_each_kind_of_script_reproduces(searched):
    findings = read_results(searched.out).findings
    assert not [finding.id for finding in findings if finding.flaky]
    chosen = {(f.signature, f.example.save_on): f for f in findings}
    assert {signature for signature, _ in chosen} == {MIXED, LOST, BLOCKED, UNSAID}
    [environment] = build_stacks(chosen_stacks(Config(), [sys.executable])[0], print)
    for finding in chosen.values():
        assert "import compat" not in finding.example.files["reproduce.py"]
        shown, output = reproduce(finding, {environment.label: environment})
        assert shown, output


def test_no_process_or_file_is_left(searched):
    temporary = searched.out.parents[1] / "tmp"
    assert not list(temporary.iterdir())
    others = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
    assert not [variables for variables in others if variables.get("TMPDIR", "").startswith(str(temporary))]


def test_the_operations_of_another_program_are_seen(write):
    scenario = write(
        "shell.py",
        """
        import subprocess

        def save(directory, step):
            subprocess.run(f"for key in a b; do echo {step} > new; mv new $key; done", shell=True, cwd=directory)
            return dict.fromkeys("ab", step)

        def load(directory):
            return {key: int((directory / key).read_text()) for key in "ab"}
        """,
    )
    with pytest.raises(AssertionError, match=r"before it renamed `new` to `b`.*: `b` is step 1, but `a` is step 2"):
        compat.assert_survives(scenario, faults=["kill"])


def test_the_api_passes_a_right_saver_and_names_bad_arguments():
    how = {"save_params": {"how": "right"}, "load_params": {"how": "right"}}
    compat.assert_survives(SAVERS, faults=["kill"], **how)
    with pytest.raises(compat.UsageError, match="faults takes a list of kill"):
        compat.assert_survives(SAVERS, faults="kill", **how)


@pytest.mark.parametrize(
    ("signature", "value", "message"),
    [
        ("directory", "1", "With --fault it gets the directory and the step"),
        ("directory, step", "1", "the same state for steps 1 and 2"),
        ("directory, step", "os.getpid()", "must give the same state each time"),
    ],
)
def test_a_scenario_that_could_prove_nothing_is_refused(write, signature, value, message):
    text = f"import os\ndef save({signature}):\n (directory / 'n').write_text(str({value}))\n return {value}\n"
    scenario = write("idle.py", f"{text}def load(directory):\n return int((directory / 'n').read_text())\n")
    with pytest.raises(compat.UsageError, match=message):
        compat.assert_survives(scenario, faults=["kill"])


def test_what_fails_with_no_fault_is_not_blamed_on_one(write):
    scenario = write(
        "broken.py", "def save(directory, step):\n return step\ndef load(directory):\n raise KeyError(7)\n"
    )
    with pytest.raises(AssertionError, match="it fails even when nothing is killed or damaged: KeyError: 7"):
        compat.assert_survives(scenario, faults=["damage"])


@pytest.mark.slow
def test_dcp_over_an_old_folder_gives_half_of_each_step(write, environments):
    scenario = write(
        "sharded.py",
        """
        import torch
        import torch.distributed.checkpoint as dcp
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        def state_at(step):
            return {"w": distribute_tensor(torch.full((8,), float(step)), init_device_mesh("cpu", (2,)), [Shard(0)])}

        def save(directory, step):
            dcp.save(state := state_at(step), checkpoint_id=directory)
            return state

        def load(directory):
            dcp.load(state := state_at(0), checkpoint_id=directory)
            return state
        """,
    )
    stack = os.fspath(environments["torch2.13"].interpreter)
    said = "killed rank 1 before it opened `__1_0.distcp`: `w` is half step 1 and half step 2"
    with pytest.raises(AssertionError, match=said):
        compat.assert_survives(
            scenario, save=stack, load=stack, save_on="2x1", load_on="2x1", faults=["kill"], points=16
        )
