"""`check` says PASS, and that it loads, only of what the library that will resume has taken."""

import pickle
import shutil
import subprocess
from pathlib import Path

import pytest

from compat.workflows.check import quick_check
from tests.checkpoints.flows import whole


@pytest.mark.parametrize(
    ("name", "data", "is_unknown"),
    [
        ("10/loader.state", b"\0\1\2", True),
        ("10/proto/proto.pbtxt", b"position: 3", True),
        ("10/tokenizer.model", b"\0\1\2", False),
        ("10/LICENSE", b"text", False),
        ("train.dat", b"\0\1\2", False),
    ],
)
def test_a_file_of_the_step_in_no_known_format_may_be_state(copy_of, name, data, is_unknown):
    run = copy_of("run")
    (run / name).parent.mkdir(exist_ok=True)
    (run / name).write_bytes(data)
    assert whole(run).unknown == [run / name] * is_unknown


def test_state_that_was_not_loaded_is_no_pass(cli, copy_of):
    folder = copy_of("shards")
    (folder / "cursor.pkl").write_bytes(pickle.dumps(subprocess.CompletedProcess([], 0)))
    done = cli("check", folder, "--load", "0.11")
    assert (done.status, done.stdout.split(";")[0]) == (1, "NOT CHECKED: no stack could try cursor.pkl")


@pytest.mark.slow
def test_a_file_that_may_be_state_is_no_pass(cli, copy_of):
    folder = copy_of("shards")
    (folder / "optimizer.pt.gz").write_bytes(b"\x1f\x8b\0\0")
    done = cli("check", folder, "--load", "0.11")
    assert done.status == 1 and done.stdout.startswith("NOT CHECKED: optimizer.pt.gz may hold state")


def test_each_stacks_own_manager_opens_the_run(copy_of, evaluator):
    """Orbax 0.6 takes any folder that ends in a number for a step, and 0.11 does not."""
    run = copy_of("run")
    for step in ("9", "10"):
        (run / step).rename(run / f"my_{step:0>4}")
    (run / "plots_7").mkdir()
    assert quick_check(run, "0.11", evaluator).verdict == "pass"
    refused = quick_check(run, "0.6", evaluator)
    assert refused.verdict == "load-error" and "cannot open the run" in refused.detail


@pytest.mark.slow
@pytest.mark.parametrize("stack", ["0.6", "0.11"])
def test_an_item_of_one_array_loads(stack, environments, evaluator, tmp_path):
    code = """if True:
        import jax, os, orbax.checkpoint as ocp
        items = {"a": ocp.args.ArraySave(jax.numpy.ones(2)), "key": ocp.args.JaxRandomKeySave(jax.random.key(1))}
        with ocp.CheckpointManager(os.path.abspath("run"), item_names=tuple(items)) as manager:
            manager.save(1, args=ocp.args.Composite(**items))"""
    subprocess.run([environments[stack].interpreter, "-c", code], cwd=tmp_path, check=True)
    assert quick_check(tmp_path / "run", stack, evaluator).verdict == "pass"


@pytest.fixture(scope="module")
def keras_files(tmp_path_factory, environments):
    folder, script = tmp_path_factory.mktemp("keras"), Path(__file__).with_name("keras_samples.py")
    subprocess.run([environments["0.11"].interpreter, "-P", script], cwd=folder, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "status", "verdict", "detail"),
    [
        ("whole.keras", 0, "PASS: it loads", "by keras.models.load_model"),
        ("legacy.h5", 0, "PASS: it loads", "by keras.models.load_model"),
        ("model.weights.h5", 0, "PASS: h5py reads the arrays", "Keras could not be asked"),
        ("unknown-layer.h5", 1, "FAIL", "Gone"),
        ("renamed.h5", 1, "FAIL", "its name must end in that"),
        ("legacy.weights.h5", 1, "FAIL", "not laid out as such a file is"),
        ("lambda.keras", 1, "NOT CHECKED", "would run __lambda__, keras.layers.Lambda"),
    ],
)
def test_keras_itself_says_whether_it_loads(cli, keras_files, tmp_path, name, status, verdict, detail):
    done = cli("check", shutil.copy(keras_files / name, tmp_path), "--load", "0.11")
    assert (done.status, done.stdout[: len(verdict)]) == (status, verdict), done.output
    assert detail in done.results[0]["detail"]
