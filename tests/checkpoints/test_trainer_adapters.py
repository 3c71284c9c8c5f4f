"""`check` fails a Trainer's step if, and only if, the real Trainer loses one of its adapters in a resume."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from compat.checkpoints.formats.huggingface import trained_adapters
from compat.planning.request import build_stacks
from compat.stacks.catalog import named_stacks, with_libraries
from compat.workflows.check import quick_check
from tests.checkpoints.flows import whole

pytestmark = pytest.mark.slow
CASES = {
    "one": ["default"],
    "one-named": ["trained"],
    "two": ["default", "reference"],
    "two-named": ["trained", "reference"],
    "default-frozen": ["trained", "default"],
    "slash": ["trained", "team/reference"],
}
LOST = {"two": "default", "default-frozen": "default", "slash": "team/reference"}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    [stack] = build_stacks([with_libraries(named_stacks()["torch2.13"], ["peft", "transformers"])], print)
    command = [stack.interpreter, "-P", Path(__file__).with_name("adapter_steps.py"), json.dumps(CASES)]
    subprocess.run(command, cwd=folder, env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True)
    return folder


@pytest.fixture
def step(steps, tmp_path):
    return shutil.copytree(steps / "two/checkpoint-1", tmp_path / "checkpoint-1")


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_the_real_resume(case, steps, evaluator):
    lost = json.loads((steps / f"{case}.lost.json").read_text())
    assert lost == ([LOST[case]] if case in LOST else [])
    outcome = quick_check(steps / case / "checkpoint-1", "torch2.13", evaluator)
    assert outcome.verdict == ("corrupt" if lost else "pass"), outcome.detail
    assert all(f'without loading the adapter "{name}"' in outcome.detail for name in lost)
    assert ("a folder of their own" in outcome.detail) == (lost == ["default"])


@pytest.mark.parametrize(("file", "verdict"), [("whole", "unsupported"), ("empty", "corrupt")])
def test_the_file_of_a_whole_model_hides_the_adapters(file, verdict, steps, step, evaluator):
    shutil.copy(steps / f"two.{file}.bin", step / "pytorch_model.bin")
    outcome = quick_check(step, "torch2.13", evaluator)
    assert outcome.verdict == verdict and outcome.detail.endswith('the adapters "default" and "reference"'), outcome


@pytest.mark.parametrize("marker", ["global_step1", "pytorch_model_fsdp_0", "modules.json"])
def test_a_step_that_another_library_loads_is_left_alone(marker, step):
    items = whole(step).items
    assert [each.names for each in trained_adapters(items, step)] == [{".": "default", "reference": "reference"}]
    (step / marker).touch()
    assert list(trained_adapters(items, step)) == []


def test_finished_adapters_and_one_adapters_own_folder_are_no_step(step, evaluator):
    assert quick_check(step / "reference", "torch2.13", evaluator).verdict == "pass"
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth"):
        (step / name).unlink()
    assert quick_check(step.rename(step.with_name("final")), "torch2.13", evaluator).verdict == "pass"


@pytest.mark.parametrize(
    ("stack", "status", "texts"),
    [
        ("torch2.13", 1, ["FAIL: in torch2.13, ", '"default"', "finding peft-default-adapter", "Workaround: Give"]),
        ("torch2.16", 0, ["PASS: ", 'of torch2.16 asks PEFT to load the adapters "default" and "reference".']),
    ],
)
def test_the_command_says_so(stack, status, texts, steps, cli):
    done = cli("check", steps / "two", "--load", stack)
    assert done.status == status and done.stdout.startswith(texts[0]), done.output
    assert all(text in " ".join(done.output.split()) for text in texts), done.output


def test_a_file_that_one_stack_refuses_does_not_hide_the_loss(steps, cli):
    done = cli("check", steps / "two", "--load", "torch2.3", "--load", "torch2.13")
    assert done.stdout.startswith(
        "FAIL: checkpoint-2/optimizer.pt does not load, or not alike, in torch2.3. Also, in torch2.3 and torch2.13, "
        'the Trainer would train on without loading the adapter "default"'
    ), done.output
