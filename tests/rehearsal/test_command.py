"""`rehearse` never says a false yes, and leaves the user's folders and processes alone."""

import signal
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

import compat
from tests.conftest import COMMAND, alive, slow, wait_until


def test_the_answer_names_the_loss_and_its_cure(cli, rehearse, smallest):
    done = cli("rehearse", "--start", f"{smallest} forget-data")
    text = " ".join(done.stdout.split())
    assert done.status == 1
    assert text.startswith("with care The weights, the optimiser and the schedule come back from step 5, but")
    assert "data: step 6 got the batch of step 1. The position in the data is not restored. To fix it, " in text
    curves = {curve["launch"]: dict(curve["points"]) for curve in done.data["rehearsal"]["curves"]}
    assert curves["restart"] == curves["control"]
    assert curves["restart"][6] != curves["start"][6]
    assert ElementTree.parse(done.out / "junit.xml").findall(".//failure")


def test_the_api_accepts_what_is_allowed_and_leaves_a_fixed_folder_as_it_was(rehearse, smallest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compat.assert_resumes(smallest.replace("{dir}", "'runs/my run' forget-data"), dir="runs/my run", allow=["data"])
    assert not (tmp_path / "runs").exists()
    with pytest.raises(AssertionError, match="The restart ignores the checkpoint of step 5"):
        compat.assert_resumes(f"{smallest} ignore", allow=["data"])


def test_noise_is_never_a_loss_and_never_a_yes(rehearse, smallest):
    done = rehearse(f"{smallest} noise")
    expected = {"answer": "care", "weights": "yes", "continuation": "unknown", "lost": [], "deterministic": False}
    assert (done.status, {name: done.found[name] for name in expected}) == (1, expected)


def test_a_restart_that_raises_is_a_no_and_shows_its_last_lines(rehearse, smallest):
    found = rehearse(f"{smallest} raise").found
    assert (found["answer"], found["weights"], found["saved_at"]) == ("no", "no", 5)
    assert found["output"].endswith("RuntimeError: the state does not fit")


@pytest.mark.slow
def test_a_restart_that_raises_meets_the_known_findings(rehearse, write, tmp_path):
    write("safe.py", (tmp_path / "quirky.py").read_text().replace(", weights_only=False", ""))
    found = rehearse("python safe.py {dir}", "--save", "torch2.13").found
    assert found["answer"] == "no"
    assert any(name.startswith("weights-only") for name in found["resembles"]), found


@pytest.mark.parametrize("quirk", [slow("eager"), slow("ahead-of-time"), slow("scan"), slow("child-saves")])
def test_other_ways_to_take_a_step_or_to_save(rehearse, smallest, quirk):
    assert rehearse(f"{smallest} {quirk}").found["answer"] == "yes"
    assert rehearse(f"{smallest} {quirk} forget-data").found["lost"] == ["data"]


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("echo {dir}", (), "No Python was seen to import torch or JAX"),
        ("echo gone wrong in {dir}; exit 3", (), "The command fails by itself: it exited with status 3"),
        ("PYTHON -c 'import jax' {dir}", (), "No training step was seen"),
        ("PYTHON smallest.py {dir} short never-save", (), "No save was seen in 6 steps"),
        ("PYTHON smallest.py {dir} short", (), "took 1 step more before the command ended, where 3 are needed"),
        ("PYTHON smallest.py {dir}", ("--restart", "pyton smallest.py {dir}"), "--restart is wrong in itself"),
        slow("PYTHON smallest.py {dir}", ("--restart", "true"), "The restart ended after 0 steps"),
    ],
)
def test_too_little_to_judge_is_unknown(rehearse, environments, command, options, words):
    done = rehearse(command.replace("PYTHON", str(environments["0.6"].interpreter)), *options, "--allow", "noise")
    assert (done.status, done.found["answer"], done.found["weights"]) == (1, "unknown", "unknown")
    assert words in done.found["summary"]


@pytest.mark.parametrize(
    ("quirk", "answer", "words"),
    [slow("hang", "unknown", "got no further than step 12"), ("end-early", "care", "the restart ends after step 13")],
)
def test_a_restart_that_stops_short_is_no_yes(rehearse, smallest, quirk, answer, words):
    done = rehearse(f"{smallest} {quirk}", "--timeout", 15 if quirk == "hang" else 600)
    assert done.found["answer"] == answer
    assert words in done.stdout


def test_the_users_own_sitecustomize_and_pythonpath_still_work(rehearse, smallest, write, tmp_path):
    write("site/sitecustomize.py", "MINE = True")
    write("wrapped.py", f"from sitecustomize import MINE\n{(tmp_path / 'smallest.py').read_text()}")
    assert rehearse(f"PYTHONPATH=site {smallest.replace('smallest.py', 'wrapped.py')}").found["answer"] == "yes"


def processes_in(file):
    return [psutil.Process(int(pid)) for pid in file.read_text().split() if psutil.pid_exists(int(pid))]


def test_a_time_out_leaves_no_process(rehearse, tmp_path):
    found = rehearse("setsid sleep 600 & echo $$ $! > pids.txt; sleep 600 # {dir}", "--timeout", 0.5).found
    assert "in 0.5 s" in found["summary"]
    assert not alive(processes_in(tmp_path / "pids.txt"))


def test_ctrl_c_leaves_no_process_and_no_folder(rehearse, smallest, tmp_path):
    start = smallest.replace("{dir}", "out never-save daemon")
    host = subprocess.Popen([*COMMAND, "rehearse", "--start", start, "--dir", "out"], cwd=tmp_path)
    wait_until((tmp_path / "out/log.txt").exists)
    trainers = processes_in(tmp_path / "pids.txt")
    host.send_signal(signal.SIGINT)
    assert host.wait(30) == 130
    assert (len(trainers), alive(trainers)) == (2, [])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--start", "python train.py"), "put {dir} where --start names its output folder"),
        (("--start", "touch ran", "--dir", "mine"), "--dir mine is not an empty folder"),
        (("--start", "touch ran", "--dir", "mine/model.pt"), "is not an empty folder"),
        (("--start", "touch ran", "--dir", "reports"), "the report would be written into reports"),
        (("--start", "touch ran {dir} {checkpoint}"), "nothing is saved before it"),
        (("--start", "touch ran {dir} {processes}"), "give --save-on"),
        (("--start", "touch ran {dir}", "--allow", "batches"), "--allow takes weights, optimizer"),
        (("--start", "touch ran {dir}", "--steps", "0"), "--steps takes a number from 1"),
        (("--start", "touch ran {dir}", "--save", "jax"), "jax stands for several stacks"),
    ],
)
def test_wrong_input_is_refused_before_anything_runs(cli, write, tmp_path, options, words):
    write("mine/model.pt", "precious")
    done = cli("rehearse", *options)
    assert (done.status, words in done.output) == (2, True), done.output
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
    assert (tmp_path / "mine/model.pt").read_text() == "precious"


def test_no_token_reaches_the_report(cli):
    start = f"HF_TOKEN=hf_abcdef123456 {sys.executable} -c 'import os; exit(str(dict(os.environ)))' {{dir}}"
    done = cli("rehearse", "--start", f"echo $WANDB_API_KEY; {start}", WANDB_API_KEY="0123456789abcdef")
    texts = [done.output, *(file.read_text() for file in done.out.iterdir() if file.is_file())]
    assert "****" in done.output
    assert not [text for text in texts if "hf_abcdef123456" in text or "0123456789abcdef" in text]
