"""A feature that a stack lacks, a stack that is broken and a harness error each get a verdict of their own."""

import sys

import pytest

from compat.engine.evaluate import Evaluator
from compat.processes.pool import Pool
from compat.stacks.catalog import Stack
from compat.stacks.environments import prepare
from compat.subjects.scenario import scenario_run
from compat.subjects.subject import Trial
from tests.conftest import PLAIN, ROUND_TRIP


@pytest.mark.parametrize(
    ("module", "verdict"),
    [
        ("raise AttributeError('np.float_ was removed')", "broken-stack"),
        ("import a_dependency_that_is_gone", "broken-stack"),
        ("from os import removed", "broken-stack"),
        ("renamed = 1", "unsupported"),
    ],
)
def test_a_required_module_that_stops_working_is_a_regression(cli, write, python_with, tmp_path, module, verdict):
    write("site/library/__init__.py", "")
    write("site/library/part.py", "feature = 1")
    python = python_with("own", PYTHONPATH=tmp_path / "site")
    files = write("s.py", f'REQUIRES = ["library.part.feature"]\n{ROUND_TRIP}'), write("other.py", ROUND_TRIP)
    run = ("run", "--save", python, "--load", python, "--scenario", files[0], "--scenario", files[1])
    assert cli(*run, "--out", "before").status == 0
    write("site/library/part.py", module)
    done = cli(*run)
    assert (done.status, done.verdicts) == (int(verdict == "broken-stack"), [verdict, "pass"])
    compared = cli("diff", "before", done.out)
    assert (compared.status, compared.stdout[:4]) == (1, "new:")


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "harness-error"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "harness-error"),
        ("os.kill(os.getpid(), signal.SIGKILL) if os.fork() else time.sleep(600)", "harness-error"),
        ("raise RuntimeError('RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes')", "harness-error"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crash"),
    ],
)
def test_a_rank_that_the_machine_kills_is_not_the_librarys_crash(cli, write, body, verdict):
    load = f"def load(d):\n    if os.environ['RANK'] == '1':\n        {body}\n    return {{'n': 7}}"
    file = write("s.py", f"import os, signal, time\n{ROUND_TRIP}\n{load}")
    done = cli("run", *PLAIN, "--load-on", "2x1", "--scenario", file, "--timeout", 20, "--no-explain")
    assert (done.status, done.verdicts) == (1 if verdict == "crash" else 3, [verdict])


@pytest.mark.parametrize(
    ("library", "verdict"), [("raise OSError('no libfoo.so')", "broken-stack"), ("", "harness-error")]
)
def test_a_built_in_scenario_that_does_not_import_is_one_result(write, python_with, tmp_path, library, verdict):
    """random-draw imports jax first, and then Orbax, which this stack lacks and the scenario does not declare."""
    write("site/jax.py", library)
    environment = prepare(Stack(label="own", interpreter=python_with("own", PYTHONPATH=tmp_path / "site")), print)
    with Pool(60, 1) as pool:
        trial = Trial(scenario_run("random-draw", "findings/prng-default/random_draw.py", "1x1", "1x1"), "own", "own")
        outcome = Evaluator(pool, {"own": environment}).outcome(trial)
    assert outcome.verdict == verdict
    assert "while importing random_draw.py" in outcome.detail


def test_diff_does_not_call_a_run_clean_that_failed_on_our_side(cli, write):
    run = ("run", "--save", sys.executable, "--load", sys.executable, "--scenario")
    cli(*run, write("s.py", ROUND_TRIP), "--out", "before")
    cli(*run, write("s.py", f"{ROUND_TRIP}\ndef load(d):\n    raise MemoryError"), "--out", "after")
    assert "not compared, since they ended in harness-error" in cli("diff", "before", "after").stdout
