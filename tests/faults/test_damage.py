"""Each file is harmed in each way, and both the load and `check` are asked."""

import hashlib
import sys

import pytest

import compat
from compat.checkpoints.files import DamageError
from compat.checkpoints.inventory import take_inventory
from compat.model.results import read_results
from compat.planning.config import Config
from compat.planning.request import build_stacks, chosen_stacks
from compat.subjects.fault_search import sample_points
from compat.worker.faults.points import Point
from compat.workflows.reproduce import reproduce
from tests.conftest import PLAIN
from tests.faults.test_kills import SAVERS

ARRAYS = """
import numpy as np

def save(directory, step):
    state = {"w": np.arange(1.0, 9.0) * step}
    with (directory / f"step-{step}.npy").open("wb") as file:
        np.save(file, state["w"])
        np.save(file, np.ones(100))  # never read, and the middle of the file
    (directory / "notes.txt").write_text("")
    return state

def load(directory):
    return {"w": np.load(max(directory.glob("*.npy")))}
"""


@pytest.mark.slow
def test_each_harm_is_done_and_the_values_are_hit_wherever_they_lie(cli, write):
    done = cli("run", *PLAIN, "--scenario", write("arrays.py", ARRAYS), "--fault", "damage")
    found = [(r["detail"].partition(": ")[0], r["verdict"]) for r in done.results]
    assert found == [
        ("removed `notes.txt`", "pass"),
        ("removed `step-1.npy`", "load-error"),
        ("emptied `step-1.npy`", "load-error"),
        ("cut `step-1.npy` to 560 bytes", "pass"),
        ("flipped a bit in byte 560 of `step-1.npy`", "pass"),
        ("flipped a bit in byte 128 of `step-1.npy`", "corrupt"),
        ("zeroed 280 bytes of `step-1.npy` from byte 560", "pass"),
        ("zeroed 16 bytes of `step-1.npy` from byte 128", "corrupt"),
        ("swapped `step-1.npy` for that of step 2", "corrupt"),
    ]
    assert [result["checked"] for result in done.results[1:6]] == ["load-error"] * 3 + ["pass"] * 2
    assert (done.status, {result["kind"] for result in done.results}) == (1, {"damage"})
    assert "unnoticed: a flipped bit, a block of zeros and a file of another step" in done.stdout
    [environment] = build_stacks(chosen_stacks(Config(), [sys.executable])[0], print)
    for finding in read_results(done.out).findings:
        shown, output = reproduce(finding, {environment.label: environment})
        assert shown, output


def test_a_load_that_refuses_every_damage_passes():
    how = {"how": "by_absolute_path"}
    compat.assert_survives(SAVERS, faults=["damage"], save_params=how, load_params=how)


def test_a_swap_that_gives_step_2_whole_is_no_damage(cli):
    how = ("--save-param", "how=with_notes", "--load-param", "how=with_notes")
    done = cli("run", *PLAIN, "--scenario", SAVERS, *how, "--fault", "damage")
    assert [result["verdict"] for result in done.results if "swap" in result["case"]] == ["unsupported"]


def test_a_sample_keeps_each_distinct_operation_and_both_ends():
    writes = [Point("kill", "wrote to `a`", nth) for nth in range(1, 101)]
    points = [Point("kill", "opened `a`"), *writes, Point("kill", "renamed `a` to `b`")]
    assert sample_points(points, 6) == [points[0], writes[0], writes[1], writes[50], writes[99], points[-1]]
    assert sample_points(points, 102) == points


def test_check_verifies_a_list_of_checksums(tmp_path):
    step = tmp_path / "step-3"
    step.mkdir()
    for name in "ab":
        (step / f"{name}.json").write_text("[1]")
    digest = hashlib.sha256(b"[1]").hexdigest()
    (step / "SHA256SUMS").write_text(f"{digest}  ./a.json\r\n{digest.upper()} *b.json\r\n")
    take_inventory(tmp_path).require_whole(for_resume=True, any_format=True)
    (step / "a.json").write_text("[3]")
    (step / "b.json").unlink()
    with pytest.raises(DamageError, match=r"a.json is damaged: its checksum.*\n.*b.json is missing"):
        take_inventory(tmp_path).require_whole(for_resume=True, any_format=True)
