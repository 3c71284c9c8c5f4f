"""Every planted flaw must be named rightly, and no flawless twin may be blamed."""

import subprocess

import pytest

from tests.rehearsal import planted_jax, planted_torch

# The others run each night.
ALWAYS = {"nano-dropout/reseeded", "equinox/opt-state"}


def cases(planted):
    names = [f"{case['kind']}/{case['flaw']}" for case in planted]
    marks = [() if name in ALWAYS else pytest.mark.slow for name in names]
    return [pytest.param(case, id=name, marks=mark) for case, name, mark in zip(planted, names, marks, strict=True)]


def check(rehearse, case, *options):
    done = rehearse(case["start"], "--restart", case["restart"] or case["start"], *options)
    found = done.found
    assert (found["answer"], sorted(found["lost"])) == (case["answer"], case["lost"]), found
    assert (found["saved_at"], found["deterministic"]) == (case["saved_at"], True), found
    assert done.status == (case["answer"] != "yes")
    assert [each["lost"] for each in found["differences"]] == found["lost"]
    assert all(each["cure"].startswith("To fix it, ") for each in found["differences"])
    return found


@pytest.mark.parametrize("case", cases(planted_torch.PLANTED))
def test_torch(rehearse, case):
    found = check(rehearse, case, "--save", "torch2.13", "--save-on", f"{case['processes']}x1")
    if case["flaw"].startswith("rank1"):
        assert [each["rank"] for each in found["differences"]] == [1]


@pytest.mark.parametrize("case", cases(planted_jax.PLANTED))
def test_jax(rehearse, case):
    check(rehearse, case, "--save", "0.11", "--save-on", f"1x{case['devices']}")


@pytest.mark.slow
@pytest.mark.parametrize("case", cases([case for case in planted_jax.PLANTED if case["kind"] == "keras"]))
def test_keras_on_torch(rehearse, case):
    on_torch = {name: case[name] and f"KERAS_BACKEND=torch {case[name]}" for name in ("start", "restart")}
    check(rehearse, case | on_torch, "--save", "torch2.13")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quirks", "answer", "lost"),
    [
        ("dropout diffusion jitter evaluate", "yes", []),
        ("warm-up", "yes", []),
        ("best-first", "yes", []),
        ("best-first forget-lowest", "care", ["other"]),
        ("plateau", "yes", []),
        ("plateau forget-scheduler", "no", ["schedule"]),
        ("forget-lowest", "care", ["other"]),
        ("forget-scheduler", "no", ["schedule"]),
        ("forget-teacher", "no", ["weights"]),
        ("diffusion forget-random", "care", ["random"]),
        ("jitter forget-jitter", "care", ["random"]),
        ("dropout stay-in-eval", "care", ["other"]),
        ("noise", "care", []),
        ("noise forget-optimizer", "no", ["optimizer"]),
    ],
)
def test_habits_that_could_mislead(rehearse, quirks, answer, lost):
    found = rehearse(f"python quirky.py {{dir}} {quirks}", "--save", "torch2.13").found
    assert (found["answer"], found["lost"], found["saved_at"]) == (answer, lost, 5 + ("warm-up" in quirks)), found
    assert found["deterministic"] == ("noise" not in quirks)


@pytest.mark.slow
def test_random_state_that_changes_no_step_is_a_remark(rehearse):
    found = rehearse("python quirky.py {dir} forget-random", "--save", "torch2.13").found
    assert (found["answer"], found["lost"]) == ("yes", [])
    assert any("torch's generator differs" in remark for remark in found["remarks"])
    assert any("next save, after step 10, holds the same state" in remark for remark in found["remarks"])


@pytest.mark.slow
def test_a_restart_that_takes_an_older_save_is_a_no(rehearse):
    found = rehearse("python quirky.py {dir}", "--save", "torch2.13", "--checkpoint", 2).found
    assert (found["answer"], found["saved_at"]) == ("no", 10)
    assert "resumes from the save of step 5" in found["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("quirks", ["dropout diffusion", "dropout inductor"])
def test_the_watcher_changes_no_number(rehearse, environments, tmp_path, quirks):
    command = [str(environments["torch2.13"].interpreter), "quirky.py", "plain", "short", "report", *quirks.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert rehearse(" ".join(command).replace(" plain ", " {dir} ")).found["answer"] == "yes"
    plain, *watched = (tmp_path / "reports.txt").read_text().splitlines()
    assert watched == [plain] * 3
