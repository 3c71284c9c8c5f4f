"""A mistake in our code is a harness error, even where a library calls that code or wraps what it raises."""

import importlib
import os
import shutil
import sys
import textwrap

import pytest

from compat.model.files import MATRIX
from compat.subjects import scenario as runs
from compat.subjects import scenario_source
from compat.subjects.subject import Trial
from compat.worker.failures import attempt
from tests.conftest import slow

LIBRARY = """
import traceback

class Settings(dict):
    def __getattr__(self, name):
        raise AttributeError(name)

def fail():
    raise KeyError("the library's own")

def fit(callback):
    return callback.on_step(1)

def resume(holder):
    return holder.load_state_dict({})

def wrap(callback):
    try:
        fit(callback)
    except Exception as error:
        raise RuntimeError("a callback failed") from error

def hide(callback):
    try:
        fit(callback)
    except Exception:
        raise RuntimeError("a callback failed") from None

def quote(callback):
    try:
        fit(callback)
    except Exception:
        text = traceback.format_exc()
    raise RuntimeError(f"Caught in a worker: {text}")

def tidy_up(callback):
    try:
        fit(callback)
    finally:
        fail()
"""
SCENARIO = """
import json, pickle, unittest
import planted_library as library

class Enough(Exception):
    pass

class Callback:
    def on_step(self, step):
        {body}

    def load_state_dict(self, state):
        {body}

class Outdated:
    def on_step(self):
        pass

def foreseen():
    try:
        library.fit(Callback())
    except KeyError:
        library.fail()

def skipping():
    try:
        library.fit(Callback())
    except Exception as error:
        raise unittest.SkipTest("cannot train") from error

def controlled():
    try:
        library.fit(Callback())
    except Exception as error:
        error.only_with_the_checkpoint = True
        raise

def load():
    {call}
"""
FIT, OURS, THEIRS = "library.fit(Callback())", "harness-error", "error"


@pytest.mark.parametrize(
    ("call", "body", "status"),
    [
        (FIT, "raise RuntimeError('ours')", OURS),
        (FIT, "{}['absent']", OURS),
        (FIT, "int('x')", OURS),
        (FIT, "json.loads('')", OURS),
        (FIT, "library.Settings().absent", OURS),
        (FIT, "library.fail(1)", OURS),
        ("library.fit(Outdated())", "pass", OURS),
        ("library.wrap(Callback())", "1 / 0", OURS),
        ("library.hide(Callback())", "1 / 0", OURS),
        ("library.quote(Callback())", "1 / 0", OURS),
        ("library.tidy_up(Callback())", "1 / 0", OURS),
        ("library.resume(Callback())", "raise OSError('ours')", OURS),
        ("library.resume(Callback())", "self.absent", OURS),
        ("skipping()", "1 / 0", OURS),
        ("controlled()", "misspelt", OURS),
        ("misspelt", "pass", OURS),
        ("library.misspelt()", "pass", OURS),
        (FIT, "library.fail()", THEIRS),
        ("library.wrap(Callback())", "library.fail()", THEIRS),
        ("library.quote(Callback())", "library.fail()", THEIRS),
        ("library.tidy_up(Callback())", "raise Enough", THEIRS),
        ("library.resume(Callback())", "state['lost']", THEIRS),
        ("foreseen()", "{}['absent']", THEIRS),
        ("controlled()", "{}['lost']", THEIRS),
        ("pickle.loads(b'cmodule_that_moved\\nname\\n.')", "pass", THEIRS),
        ("pickle.loads(b'cjson\\nname_that_moved\\n.')", "pass", THEIRS),
        ("json.loads('')", "pass", THEIRS),
        ("raise FileNotFoundError('no complete checkpoint')", "pass", THEIRS),
        ("skipping()", "library.fail()", "unsupported"),
        ("skipping()", "library.too_new", "unsupported"),
    ],
)
def test_who_made_an_error(write, tmp_path, monkeypatch, call, body, status):
    ours = write("ours/planted_scenario.py", SCENARIO.format(call=call, body=body)).parent
    monkeypatch.syspath_prepend(write("site/planted_library.py", LIBRARY).parent)
    monkeypatch.syspath_prepend(ours)
    try:
        load = importlib.import_module("planted_scenario").load
        assert attempt(load, print, scenarios=ours)["status"] == status
        assert attempt(load, print)["status"] == THEIRS  # the same code as a user's scenario
    finally:
        del sys.modules["planted_scenario"], sys.modules["planted_library"]


@pytest.fixture
def planted(evaluator, tmp_path, monkeypatch):
    """Run a built-in scenario from a copy of matrix/ in which one line follows another."""

    def outcome(scenario, stack, file, line, addition, load=()):
        copy = shutil.copytree(MATRIX, tmp_path / "matrix", ignore=shutil.ignore_patterns("findings", "stacks"))
        before, found, after = (copy / file).read_text().partition(line)
        assert found
        rest, _, after = after.partition("\n")
        indent = " " * (len(after) - len(after.lstrip(" ")))
        (copy / file).write_text(f"{before}{found}{rest}\n{textwrap.indent(addition, indent)}\n{after}")
        for module in (scenario_source, runs):
            monkeypatch.setattr(module, "MATRIX", copy)
        run = runs.scenario_run(os.urandom(4).hex(), scenario, "1x1", "1x1", load=load)
        return evaluator.outcome(Trial(run, stack, stack))

    return outcome


HF, LIGHTNING, TORCH = "workloads/hf-trainer/hf_trainer.py", "workloads/lightning/lightning_trainer.py", "torch2.13"
LINEN, KERAS = "workloads/linen/linen_trainer.py", "workloads/keras/keras_trainer.py"
LOADER = "workloads/torchdata/torchdata_loader.py"


@pytest.mark.parametrize(
    ("file", "line", "addition", "verdict"),
    [
        (HF, "def on_train_begin(", "assert not state.global_step", OURS),
        (HF, "def on_step_end(", "parts['model'].load_state_dict({})", "save-error"),
        (LIGHTNING, "def on_train_batch_start(", "trainer.ckpt_path and model.hparams.misspelt", OURS),
        (LIGHTNING, "def on_train_batch_end(", "trainer.ckpt_path and model.load_state_dict({})", "load-error"),
        slow(HF, "class Watching(", "def on_epoch_begin(self, args): ...", OURS),
        slow(HF, "def on_save(", "parts['model'].misspelt", OURS),
        slow(LIGHTNING, "class Watching(", "def on_train_start(self): ...", OURS),
        slow(LIGHTNING, "def training_step(", "samples.view(7)", OURS),
    ],
)
def test_in_the_trainer_and_in_lightning(planted, file, line, addition, verdict):
    outcome = planted(file, TORCH, file, line, addition)
    assert (outcome.verdict, bool(outcome.symptoms)) == (verdict, verdict != OURS), outcome


KERAS_CALLBACK = (
    "self.model.fit(np.eye(16)[:8], np.eye(16)[:8], verbose=0,"
    " callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: {})])"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "stack", "line", "addition", "verdict"),
    [
        (LINEN, "0.11", "def loss(params", "state['misspelt']", OURS),
        (LINEN, "0.6", "def loss(params", "state['misspelt']", OURS),
        (LINEN, "0.11", "def __call__(", "raise ValueError('ours')", OURS),
        (LINEN, "0.11", "def loss(params", "jax.lax.add(batch, batch.T)", "unsupported"),
        (LINEN, "0.11", "def read(", "self.state['training'].pop('opt_state'); return", "load-error"),
        (KERAS, "0.11", "def write(", KERAS_CALLBACK.format("logs['misspelt']"), OURS),
        (KERAS, "0.11", "def write(", KERAS_CALLBACK.format("self.model(np.eye(3))"), "save-error"),
    ],
)
def test_in_jax_and_keras_which_cut_their_frames_out(planted, file, stack, line, addition, verdict):
    outcome = planted(file, stack, file, line, addition)
    assert outcome.verdict == verdict, outcome


WITH_A_WORKER = "if workers:\n    list(torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=lambda _: {}))"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("addition", "verdict"), [("1 / 0", OURS), ("torch.nn.Linear(1, 1).load_state_dict({})", "load-error")]
)
def test_in_a_dataset_that_another_process_reads(planted, addition, verdict):
    load = (("order", "stream"), ("workers", 1))
    outcome = planted(LOADER, TORCH, LOADER, "def make_loader(", WITH_A_WORKER.format(addition), load)
    assert (outcome.verdict, "in DataLoader worker" in outcome.detail) == (verdict, True), outcome
