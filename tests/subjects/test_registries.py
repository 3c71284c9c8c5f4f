"""A plan holds a pattern for each registry, and a run makes a trial of each member that the saving stack lists."""

import itertools

import pytest

from compat.model.errors import UsageError
from compat.planning.plan import make_plan
from compat.planning.selection import Selection
from compat.stacks.catalog import named_stacks
from compat.subjects.registries import expand, registry_setups

TORCH = [f"torch2.{minor}" for minor in (3, 4, 6, 8, 13, 16)]


def model_trials(saves, loads, **asked):
    stacks = named_stacks()
    sides = ([stacks[label] for label in labels] for labels in (saves, loads))
    plan = make_plan(*sides, dict.fromkeys(TORCH, ("torch",)), Selection(known=False, **asked))
    return [trial for trial in plan.trials(plan.cells) if trial.subject.setup and trial.subject.setup.model]


def test_a_whole_grid_takes_each_stack_by_itself_to_the_next_and_to_the_newest():
    forward = {*zip(TORCH, TORCH, strict=True), *itertools.pairwise(TORCH), *((each, TORCH[-1]) for each in TORCH)}
    trials = model_trials(TORCH, TORCH, models=["*"])
    cells = {
        name: {t.cell for t in trials if t.subject.setup.workload == name} for name in ("hf-trainer", "save-pretrained")
    }
    assert cells == {"hf-trainer": forward, "save-pretrained": forward | {(load, save) for save, load in forward}}


def test_any_cell_that_is_asked_for_runs():
    trials = model_trials(["torch2.13"], ["torch2.4"], models=["mixtral"], workloads=["hf-trainer"])
    assert [trial.subject.id for trial in trials] == ["hf-trainer:mixtral.*"]


@pytest.mark.parametrize(
    ("asked", "count"), [({"examples": 40}, 2), ({"examples": 5}, 0), ({"workloads": ["hf-trainer"]}, 0)]
)
def test_only_a_full_run_has_every_model_unasked(asked, count):
    assert len(model_trials(["torch2.13"], ["torch2.13"], **asked)) == count


def test_a_model_needs_a_workload_that_has_models():
    with pytest.raises(UsageError, match="--model needs stacks that run one of the workloads hf-trainer"):
        model_trials(["torch2.13"], ["torch2.13"], models=["bert"], workloads=["dcp"])


def test_a_type_takes_all_its_classes_and_no_longer_type():
    [setup] = registry_setups("torch-torch", ["hf:model=bert.*"])
    members = "bert.BertForMaskedLM", "bert.BertLMHeadModel", "bert-generation.BertGenerationDecoder", "albert.A"
    assert [each.model for each in expand(setup, setup.hazards[0], members)] == list(members[:2])


def test_the_search_groups_what_real_models_lose_by_its_cause(cli):
    types = "mixtral", "qwen3_moe", "llava", "resnet", "no_such_model"
    asked = [f"--hazard=hf:model={each}.*" for each in types] + ["--hazard=save-pretrained:model=mixtral.*"]
    done = cli("run", "--save", "torch2.13", "--load", "torch2.13", "--no-known", "--no-explain", *asked)
    signatures = {finding["id"]: finding["signature"] for finding in done.data["findings"]}
    found = {
        each["case"].partition(".")[0]: ([*each["parts"].values()], [signatures[name] for name in each["findings"]])
        for each in done.results
    }
    lost = ["corrupt", "pass", "corrupt"]
    assert found == {
        "hf-trainer:mixtral": (lost, ["corrupt: the files hold weights in other pieces"]),
        "hf-trainer:qwen3_moe": (lost, ["corrupt: the files hold weights in other pieces"]),
        "hf-trainer:llava": (lost, ["corrupt: the files hold weights under other names"]),
        "hf-trainer:resnet": (["pass"] * 3, []),
        "hf-trainer:no_such_model": (["unsupported"] * 3, []),
        "save-pretrained:mixtral": (["pass"], []),
    }
    assert (done.status, len(signatures)) == (1, 2)
    assert "the saving stack registers nothing that fits" in (done.out / "summary.md").read_text()
