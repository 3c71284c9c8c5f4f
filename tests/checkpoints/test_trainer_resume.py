"""`check` fails a Trainer's step if, and only if, the real Trainer loses weights of its model in a resume."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from compat.checkpoints.formats.huggingface import trained_models
from compat.workflows.check import quick_check
from tests.checkpoints.flows import whole

LLAMA, MIXTRAL, LLAVA = "llama.LlamaForCausalLM", "mixtral.MixtralForCausalLM", "llava.LlavaForConditionalGeneration"
TIED = "marian.MarianMTModel"  # it also leaves weights out of its files on purpose
MODELS = Path(__file__).parents[2] / "matrix/workloads/hf-trainer"


def run_in_stack(environments, folder, *arguments):
    command = [environments["torch2.13"].interpreter, "-W", "ignore", *arguments]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [MODELS, MODELS.parents[2]]))}
    return subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def steps(environments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    run_in_stack(environments, folder, "-P", Path(__file__).with_name("trainer_steps.py"), LLAMA, MIXTRAL, LLAVA, TIED)
    return folder


@pytest.fixture
def step_of(steps, tmp_path):
    def copy(member, form="single", name="checkpoint-1", **fields):
        step = shutil.copytree(steps / member / "checkpoint-1", tmp_path / name)
        if form != "single":
            (step / "model.safetensors").unlink()
        if form == "shards":
            shutil.copytree(steps / f"{member}.shards", step, dirs_exist_ok=True)
        if form == "bin":
            shutil.copy(steps / f"{member}.bin", step / "pytorch_model.bin")
        (step / "config.json").write_text(json.dumps(json.loads((step / "config.json").read_text()) | fields))
        return step

    return copy


@pytest.mark.parametrize("form", ["single", "shards"])
@pytest.mark.parametrize(
    ("member", "cause"), [(LLAMA, ""), (TIED, ""), (MIXTRAL, "in other pieces"), (LLAVA, "under other names")]
)
def test_it_agrees_with_the_real_resume(member, cause, form, steps, step_of, evaluator):
    lost = json.loads((steps / f"{member}.lost.json").read_text())
    outcome = quick_check(step_of(member, form), "torch2.13", evaluator)
    assert (outcome.verdict, bool(lost)) == (("corrupt", True) if cause else ("pass", False)), outcome.detail
    if cause:
        assert f"without loading {len(lost)} of the " in outcome.detail and cause in outcome.detail
        assert any(f"of {member.split('.')[1]}, such as {name};" in outcome.detail for name in lost)


def test_a_pickle_with_the_names_in_memory_passes(step_of, evaluator):
    assert quick_check(step_of(MIXTRAL, "bin"), "torch2.13", evaluator).verdict == "pass"


@pytest.mark.parametrize(
    ("fields", "verdict", "text"),
    [
        ({"intermediate_size": 40}, "load-error", "size mismatch for model.layers.0.mlp"),
        ({"num_hidden_layers": 3}, "corrupt", "from_pretrained misses weights too"),
        ({"num_hidden_layers": 1}, "unsupported", "has no place for 9 stored tensors"),
        ({"architectures": ["MyOwnModel"]}, "unsupported", "has no such model"),
        ({"architectures": ["pipeline"]}, "unsupported", "has no such model"),
        ({"hidden_act": "unheard-of"}, "unsupported", "it cannot build the model"),
        ({"quantization_config": {"bits": 4}}, "unsupported", "quantised"),
        ({"attn_implementation": "someone/kernel", "auto_map": {"AutoConfig": "far.Away"}}, "pass", ""),
    ],
)
def test_a_config_that_does_not_fit_the_files_or_the_stack(fields, verdict, text, step_of, evaluator):
    outcome = quick_check(step_of(LLAMA, **fields), "torch2.13", evaluator)
    assert outcome.verdict == verdict and text in outcome.detail, outcome.detail


def test_the_code_of_a_checkpoint_is_never_run(step_of, evaluator, tmp_path):
    step = step_of(LLAMA, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.LlamaForCausalLM"})
    (step / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    outcome = quick_check(step, "torch2.13", evaluator)
    assert outcome.verdict == "unsupported" and "code of its own" in outcome.detail
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("marker", ["global_step1", "pytorch_model_fsdp_0", "adapter_config.json"])
def test_a_step_that_another_library_loads_is_left_alone(marker, step_of):
    items = whole(step := step_of(MIXTRAL)).items
    assert [model.name for model in trained_models(items, False)] == ["MixtralForCausalLM"]
    (step / marker).touch()
    assert list(trained_models(items, False)) == []


def test_a_finished_model_is_no_step(step_of, evaluator):
    folder = step_of(MIXTRAL, name="final")
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth"):
        (folder / name).unlink()
    assert quick_check(folder, "torch2.13", evaluator).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("member", "fields", "status", "texts"),
    [
        (MIXTRAL, {}, 1, ["FAIL: in torch2.13, the Trainer would", "finding hf-merged-experts", "Workaround: Build"]),
        (LLAMA, {}, 0, ["PASS: ", "The Trainer of torch2.13 loads the weights of LlamaForCausalLM."]),
        (LLAMA, {"architectures": None}, 0, ["PASS: ", "no Trainer was asked"]),
        (LLAMA, {"architectures": ["Own"]}, 1, ["NOT CHECKED: its files load, but in torch2.13, Own was not"]),
    ],
)
def test_the_command_says_so(member, fields, status, texts, step_of, cli):
    done = cli("check", step_of(member, **fields), "--load", "torch2.13")
    assert done.status == status and done.stdout.startswith(texts[0]), done.output
    assert all(text in " ".join(done.output.split()) for text in texts), done.output


# This Trainer converts as from_pretrained does. The second makes the missing weights anew, which is no load.
LATER_TRAINER = """
import sys, torch, transformers
from pathlib import Path
from compat.worker.checkpoints.trainer_resume import ask_which_weights_resume

def converting(self, folder):
    self.model.load_state_dict(type(self.model).from_pretrained(folder).state_dict())

def initialising(self, folder):
    self.model.load_state_dict({name: torch.randn(each.shape) for name, each in self.model.state_dict().items()})

for load in (converting, initialising):
    transformers.Trainer._load_from_checkpoint = load
    [((seen,), _)] = ask_which_weights_resume(Path(sys.argv[1]))
    print(seen)
"""


@pytest.mark.slow
@pytest.mark.parametrize("member", [MIXTRAL, LLAVA])
def test_a_trainer_that_converts_would_pass(member, step_of, environments, tmp_path):
    output = run_in_stack(environments, tmp_path, "-c", LATER_TRAINER, step_of(member) / "model.safetensors")
    converted, initialised = map(json.loads, output.splitlines())
    assert (converted["unfilled"], converted["surplus"]) == (0, 0)
    assert initialised["unfilled"] == initialised["weights"]
