"""`ask --model` answers for one architecture. Without it, an answer counts what the models lose."""

import json

import pytest

from compat.answers.models import census_of
from compat.model.errors import UsageError
from compat.model.measurements import Verdicts
from compat.model.setup import PARTS
from tests.published import ask, asked

NEWEST = "torch2.16"


def trainer_answer(model, save=NEWEST, load=NEWEST, on=()):
    return ask(save, load, on, "--model", str(model))["hf-trainer"]


@pytest.mark.parametrize(
    ("model", "stack", "word", "findings"),
    [
        ("llama", NEWEST, "yes", []),
        ("t5", NEWEST, "yes", []),
        ("qwen3_moe", NEWEST, "no", ["hf-merged-experts"]),
        ("Qwen3-MoE", NEWEST, "no", ["hf-merged-experts"]),
        ("llava", NEWEST, "no", ["hf-renamed-weights"]),
        ("mixtral", "torch2.8", "yes", []),
        ("llava", "torch2.6", "yes", []),
    ],
)
def test_a_model_gets_its_own_answer_and_not_that_of_others(model, stack, word, findings):
    answer = trainer_answer(model, stack, stack)
    assert (answer["answer"], answer["findings"]) == (word, findings)
    assert asked(stack, stack, "--model", model).status == (word == "no")


def test_what_fails_for_any_model_still_counts():
    answer = trainer_answer("llama", on=("2", "1"))
    assert (answer["answer"], answer["basis"], "hf-rng-ranks" in answer["findings"]) == ("care", "class", True)
    assert trainer_answer("llama", NEWEST, "torch2.4")["answer"] == "no"


def test_weights_travel_back_to_transformers_4_without_their_rope_theta():
    answers = (ask("torch2.13", "torch2.8", (), "--model", model)["save-pretrained"] for model in ("llama", "gpt2"))
    assert [(each["answer"], each["findings"]) for each in answers] == [("no", ["hf-rope-parameters"]), ("yes", [])]


@pytest.mark.parametrize(
    ("model", "save", "load"),
    [("llamma", NEWEST, NEWEST), ("qwen3", "torch2.4", "torch2.4"), ("electra", "torch2.4", "torch2.8")],
)
def test_a_model_that_was_not_measured_there_is_never_a_yes(model, save, load):
    assert trainer_answer(model, save, load)["answer"] in ("unknown", "no")
    assert asked(save, load, "--model", model).status == 1


def test_the_workloads_own_model_has_an_answer_between_any_releases():
    releases = "transformers==4.44.2", "transformers==4.57.1"
    general, own = ask(*releases)["hf-trainer"], trainer_answer("llama", *releases)
    assert (general["answer"], own["answer"]) == ("no", "care")
    assert (own["findings"], own["classes"]) == (["hf-other-step"], ["LlamaForCausalLM"])
    assert trainer_answer("electra", *releases)["answer"] == "unknown"


def test_a_common_model_has_its_own_answer_between_any_releases():
    qwen, bert = (trainer_answer(each, "transformers==4.52.4", "transformers==4.53.3") for each in ("qwen2", "bert"))
    assert (qwen["answer"], qwen["findings"], bert["answer"]) == ("no", ["hf-optimizer-groups"], "yes")


def test_an_unknown_answer_gives_the_command_that_measures_it():
    assert "--workload=save-pretrained --model=llamma" in asked(NEWEST, NEWEST, "--model", "llamma").text


def test_a_findings_range_speaks_for_its_own_model_only(write):
    stack = write("pins.txt", "torch==2.13.0\ntransformers==4.57.6")
    assert [trainer_answer(model, stack, stack)["answer"] for model in ("llava", "electra")] == ["no", "unknown"]


def test_a_config_names_the_model_and_its_class(write):
    config = write("run/config.json", json.dumps({"model_type": "bert", "architectures": ["BertForMaskedLM"], "x": 1}))
    assert trainer_answer(config)["classes"] == trainer_answer(config.parent)["classes"] == ["BertForMaskedLM"]
    assert trainer_answer("bert")["classes"] == ["BertForMaskedLM", "BertLMHeadModel"]


@pytest.mark.parametrize(
    ("text", "message"), [("{}", "model_type: Field required"), ("{", "not valid JSON"), (None, "there is no")]
)
def test_a_file_that_names_no_model_is_refused(write, tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        trainer_answer(write("config.json", text) if text else tmp_path / "config.json")


def test_a_workload_without_models_is_refused():
    with pytest.raises(UsageError, match="and not with dcp"):
        asked(NEWEST, NEWEST, "--model", "bert", "--workload", "dcp")


def test_nine_in_ten_of_the_newest_models_have_a_verdict_and_the_answer_counts_them():
    answer = ask(NEWEST, NEWEST)["hf-trainer"]
    counts = answer["models"]
    assert counts.get("unknown", 0) <= sum(counts.values()) / 10
    assert f"{counts['weights']} lose weights with no error" in answer["sentence"]


def test_a_type_counts_once_by_its_worst_class_and_an_error_is_not_called_silent():
    def verdicts(*words):
        return Verdicts(parts=dict(zip(PARTS, words, strict=True)))

    measured = {
        "a.One": verdicts("pass", "pass", "pass"),
        "a.Two": verdicts("corrupt", "pass", "corrupt"),
        "b.One": verdicts("corrupt", "load-error", "load-error"),
        "c.One": verdicts("pass", "pass", "pass"),
        "c.Two": verdicts("unsupported", "unsupported", "unsupported"),
        "d.One": verdicts("pass", "corrupt", "corrupt"),
    }
    assert dict(census_of(measured)) == {"weights": 1, "error": 1, "training": 1, "unknown": 1}
