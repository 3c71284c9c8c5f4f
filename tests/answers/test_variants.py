"""A variant, which many users have and our trainer has not, changes the answer and is shown by default."""

import itertools

import pytest

from compat.answers.answer import STORED, part_words
from compat.findings.known import known_findings, workaround_of
from compat.model.results import StackInfo
from compat.subjects.subject import Trial
from tests.published import ask, asked, only_published, published_report

LOSSES = {"hf-renamed-weights", "hf-merged-experts"}


def with_transformers(write, version):
    return write(f"{version}.txt", f"torch==2.13.0\ntransformers=={version}")


@pytest.mark.parametrize("load", ["torch2.8", "torch2.13", "torch2.16"])
def test_the_trainers_loss_of_weights_is_a_no_with_a_workaround_that_ran(load):
    answer = ask(load, load)["hf-trainer"]
    assert (answer["answer"], answer["weights"], answer["training"]) == ("no", "no", "yes")
    assert "hf-renamed-weights" in answer["findings"]
    done = asked(load, load, "--workload", "hf-trainer")
    assert done.status == 1
    assert "With our model and trainer, the weights and the training state come back" in done.text
    assert "Workaround, tested with these versions: Build the model with `from_pretrained`" in done.text


@pytest.mark.parametrize(
    ("save", "load", "losses"),
    [
        ("4.49.0", "4.49.0", set()),
        ("4.51.3", "4.51.3", set()),
        ("4.52.3", "4.52.3", set()),
        ("4.51.3", "4.52.1", {"hf-renamed-weights"}),
        ("4.52.4", "4.52.4", {"hf-renamed-weights"}),
        ("4.57.6", "4.57.6", {"hf-renamed-weights"}),
        ("5.3.0", "4.51.3", set()),
        ("5.4.0", "4.51.3", {"hf-renamed-weights"}),
        ("5.0.0", "5.0.0", LOSSES),
        ("5.14.1", "9.0.0", LOSSES),
    ],
)
def test_the_loss_has_its_range_also_where_our_trainer_did_not_run(write, save, load, losses):
    files = with_transformers(write, save), with_transformers(write, load)
    assert LOSSES.intersection(ask(*files)["hf-trainer"]["findings"]) == losses
    if save == load:  # torch.save is a yes, which must not hide the loss
        assert asked(*files).status == bool(losses)


@pytest.mark.parametrize(
    ("save", "load", "on", "workload", "finding", "parts"),
    [
        ("torch2.6", "torch2.6", ("1", "2"), "hf-trainer", "hf-resize-samples", "care yes yes"),
        ("torch2.6", "torch2.13", (), "lightning", "lightning-object-hyperparameter", "care care yes"),
        ("torch2.13", "torch2.16", ("8", "4"), "deepspeed", "deepspeed-3-resize", "no care no"),
        ("0.6", "0.6", (), "nnx", "typed-key-save", "care yes yes"),
        ("0.6", "0.12", (), "nnx", "prng-default", "no no no"),
        ("0.12", "0.6", (), "linen", "empty-tuple", "care yes care"),
        ("0.7", "0.6", (), "linen", "empty-tuple", "care yes care"),
    ],
)
def test_what_an_ordinary_user_meets_is_no_edge_case(save, load, on, workload, finding, parts):
    answer = ask(save, load, on)[workload]
    assert (finding in answer["findings"], finding in answer["edge_cases"]) == (True, False)
    assert [answer["answer"], answer["weights"], answer["training"]] == parts.split()


def test_a_loss_of_weights_is_said_where_only_our_training_state_fails():
    answer = ask("torch2.13", "torch2.6")["hf-trainer"]
    assert (answer["weights"], "With a LLaVA" in answer["sentence"]) == ("no", True)


def test_outside_its_range_a_variant_changes_nothing():
    assert [ask("0.12", "0.12")[name]["answer"] for name in ("linen", "nnx")] == ["yes", "yes"]
    assert ask("torch2.6", "torch2.6")["hf-trainer"]["answer"] == "yes"
    assert ask("torch2.6", "torch2.6")["lightning"]["weights"] == "yes"


def test_each_answer_says_what_it_was_measured_with():
    answer = ask("torch2.13", "torch2.16")
    line = "Measured on CPUs with our own trainer, a tiny Llama and a fixed global batch."
    assert answer["hf-trainer"]["measured_with"] == line
    text = asked("torch2.13", "torch2.16").text
    assert (line in text, text.count("Measured on CPUs with our own")) == (True, len(only_published(answer)))
    assert ask("torch2.13", "torch==9.0.0")["dcp"]["measured_with"] is None


def test_the_stacks_of_an_axis_are_answered_as_its_table_has_them():
    answerer = published_report().answerer
    axes, table = answerer.axes("jax"), answerer.measurements.sweeps["orbax-checkpoint"].tables_of("nnx")[0]
    stops = [axes.stop("orbax-checkpoint", each) for each in ("0.6.2", "0.7.0", "0.9.0", "0.11.0", "0.11.40")]
    sides = {stop: answerer.known.of_releases(stop.versions.packages, "jax") for stop in stops}
    for save, load in itertools.product(stops, repeat=2):
        answer = answerer.answer("nnx", sides[save], sides[load], "same")
        swept = part_words(table.at(save.position, load.position).parts, STORED)
        stored = {part: word for part, word in answer.parts if part in STORED}
        assert (stored, answer.is_composed) == (swept, False)


def test_a_named_stack_says_how_it_differs_from_its_release():
    assert "Saved with Orbax 0.7.0 with flax 0.10.0, resumed with Orbax 0.8.0" in asked("0.7", "0.8").text


@pytest.mark.parametrize(
    ("finding", "framework"), [("safetensors-newer-dtype", "torch"), ("safetensors-newer-dtype-jax", "jax")]
)
def test_safetensors_alone_decides_whether_complex64_is_read(finding, framework):
    def covers(save, load, version):
        stacks = (StackInfo(packages={framework: version, "safetensors": each}) for each in (save, load))
        return known_findings()[finding].covers(*stacks)

    for version in ("0.1", "99"):
        pairs = ("0.7.0", "0.6.2"), ("0.8.0", "0.7.0"), ("0.6.2", "0.6.2")
        assert [covers(*pair, version) for pair in pairs] == [True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hf-renamed-weights", "hf-merged-experts", "lightning-object-hyperparameter"])
def test_the_real_libraries_show_the_variant_and_its_workaround_cures_it(evaluator, name):
    entry = known_findings()[name]
    workaround = workaround_of(entry)
    runs = *workaround.control.runs("without"), *workaround.runs("with")
    outcomes = {t.subject.id: each for t, each in evaluator.evaluate(Trial(r, "torch2.13", "torch2.13") for r in runs)}
    assert (outcomes["without"].verdict, outcomes["with"].verdict) == (entry.verdict, "pass")
    assert any(map(entry.quotes, outcomes["without"].symptoms))


@pytest.mark.parametrize(("save", "load", "applies"), [("0.13.2", "0.13.2", False), ("0.14.0", "0.13.2", True)])
def test_no_release_of_peft_is_too_old_for_its_own_adapter(save, load, applies):
    assert ("peft-newer-config" in ask(f"peft=={save}", f"peft=={load}")["peft"]["findings"]) == applies


@pytest.mark.parametrize(("transformers", "is_lost"), [("5.22.2", True), ("5.23.0", False), ("5.26.0", False)])
def test_the_default_adapter_is_lost_only_up_to_the_release_that_fixed_it(transformers, is_lost):
    stack = f"transformers=={transformers}"
    assert ("peft-default-adapter" in ask(stack, stack)["peft"]["findings"]) == is_lost
