"""The parts of a rehearsal that need no framework."""

import pickle
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from compat.model.files import MATRIX, parse_toml
from compat.model.rehearsal import LOSSES
from compat.rehearsal.commands import shell_line, without_secrets
from compat.rehearsal.saves import SaveFolder, checkpoint_in, may_be_state
from compat.worker.checkpoints.pickles import read_as_plain_data
from compat.workflows.rehearsing.next_checkpoint import is_state


@pytest.mark.parametrize("template", ["printf %s {dir}/x", 'printf %s "{dir}/x"', "printf %s '{dir}/x'"])
@pytest.mark.parametrize("path", ["/plain", '/it\'s a $HOME `id` "run"'])
def test_a_path_stays_text_in_a_command(template, path):
    assert subprocess.check_output(["bash", "-c", shell_line(template, {"dir": path})], text=True) == f"{path}/x"


def test_other_braces_are_left_alone():
    line = """dir=a; echo ${dir} {a,b} '{"dir": 1}'"""
    assert shell_line(line, {}) == line


def test_a_tokenizers_setting_is_no_secret():
    command = "train --pad_token '<|endoftext|>' --hub_token abcdefgh --max-tokens 1000000"
    assert without_secrets(command, command) == command.replace("abcdefgh", "****")


@pytest.mark.parametrize("name", ["last.pt", "5/state/d/0f3a", "ckpt.json", "model.safetensors", "state.npz"])
def test_what_may_be_a_checkpoint(name):
    assert may_be_state(Path(name))


@pytest.mark.parametrize(
    "name", ["losses.npy", "events.out.tfevents.1", "wandb/run.bin", "a.csv", "mlflow.db", "a.png"]
)
def test_a_log_is_no_checkpoint(name):
    assert not may_be_state(Path(name))


@pytest.mark.parametrize(
    ("earlier", "written", "chosen"),
    [
        ([], ["model.npz"], "model.npz"),
        (["step_5/a.npz"], ["step_10/a.npz", "step_10/b.npz"], "step_10"),
        ([], ["best.npz", "last.npz"], "last.npz"),
        ([], ["state/model.npz", "state/optimizer.npz"], "state"),
        (["best.npz"], ["state.npz"], "state.npz"),
    ],
)
def test_the_checkpoint_is_what_the_save_wrote(tmp_path, earlier, written, chosen):
    folder = SaveFolder(tmp_path / "run")
    for names in (earlier, written):
        folder.mark()
        for name in names:
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            np.savez(folder.path / name, values=np.ones(100))
    assert checkpoint_in(folder.copy_to(tmp_path / "copy"), folder.take_save(400)) == Path(chosen)


def test_a_file_far_smaller_than_the_weights_is_no_save(tmp_path):
    folder = SaveFolder(tmp_path)
    (tmp_path / "accuracy.pt").write_bytes(bytes(500))
    assert folder.take_save(trained_bytes=1_000_000) == ()


@pytest.mark.parametrize("path", ["best_loss", "model/rnn.update_gate", "callbacks/wait_count"])
def test_state_counts_in_the_next_checkpoint(path):
    assert is_state(f"last.pt: {path}")


@pytest.mark.parametrize("path", ["elapsed", "train_time", "args/resume", "loops/fit_loop/total"])
def test_what_is_about_the_launch_does_not(path):
    assert not is_state(f"last.pt: {path}")


def test_a_pickle_is_read_without_its_classes(tmp_path):
    (tmp_path / "state.pkl").write_bytes(pickle.dumps({"options": Namespace(rate=0.1), "call": subprocess.run}))
    leaves = {"/".join(keys): leaf for keys, leaf in read_as_plain_data(tmp_path / "state.pkl")}
    assert leaves["options/rate"] == 0.1
    assert leaves["call"] is not subprocess.run


def test_every_loss_has_a_cure():
    assert {name for name, cures in parse_toml(MATRIX / "cures.toml").items() if cures["any"]} == {*LOSSES, "kill"}


def test_looking_at_threads_cannot_deadlock_with_the_garbage_collector():
    """Freeing a `threading.local` takes the lock that `sys._current_frames` holds."""
    program = """
import gc, threading
from compat.worker.watching.background import Background

def spin():
    while True:
        (lambda: (lambda: sum(range(50)))())()

threading.Thread(target=spin, daemon=True).start()
for number in range(200):
    gc.set_threshold(1 + number % 20)
    for _ in range(number % 7):
        garbage = [threading.local()]
        garbage.append(garbage)
    del number
    garbage = None
    assert Background().busy_workers()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
