"""An answer for two lock files is composed from the axes, and says yes only where they have seen enough."""

import pytest

from compat.answers.answerer import answerer_in
from compat.answers.limits import Limit, limit_of, reaches
from compat.findings.expectations import Where
from compat.findings.known import known_findings
from compat.model.files import PUBLISHED, revise
from compat.model.measurements import (
    Verdicts,
)
from compat.model.results import Drift
from compat.model.setup import PARTS
from compat.report.words import answer_sentence
from compat.workflows.drift import drift_in_store
from tests.answers.small_axes import OTHER_DRAW, PASS, answerer_with, ask, axis

NEW_ERROR = Verdicts(parts=PASS.parts | {"training": "load-error", "continuation": "load-error"}, unlisted=("Boom",))
OLD, MIDDLE, NEW = (
    "jax==0.4.30,equinox==0.11.3,optax==0.2.0",
    "jax==0.4.38,equinox==0.11.9,optax==0.2.4",
    "equinox==0.13.0",
)


def test_what_a_stack_leaves_open_is_as_of_its_newest_release_and_obeys_the_requirements():
    known = answerer_with().known
    assert known.find("optax==0.2.4")[0].versions.packages == {"optax": "0.2.4", "jax": "0.4.30", "equinox": "0.11.9"}
    assert known.find(NEW)[0].versions.packages == {"equinox": "0.13.0", "jax": "0.6.0", "optax": "0.2.5"}
    assert known.find(f"{NEW},jax==0.4.30")[0].version_of("optax") == "0.2.4"


def test_three_libraries_that_move_at_once_get_a_composed_yes():
    answer, _ = ask(answerer_with(), OLD, MIDDLE)
    assert (answer.word, answer.is_composed) == ("yes", True)
    assert not ask(answerer_with(), OLD, "jax==0.4.30,equinox==0.11.9,optax==0.2.0")[0].is_composed


def test_a_failure_counts_only_where_its_finding_covers_the_question():
    answer, _ = ask(answerer_with(), MIDDLE, NEW)
    assert (answer.word, answer.findings) == ("care", ("prng-default",))
    # On its own axis, optax 0.2.5 has a JAX that draws other numbers. This question holds JAX still.
    still = "jax==0.6.0,equinox==0.11.9,optax=="
    assert ask(answerer_with(), still + "0.2.0", still + "0.2.5")[0].word == "yes"


def test_a_finding_of_other_versions_does_not_excuse_the_parts_that_another_loses(monkeypatch):
    anywhere = revise(known_findings()["prng-default"], id="anywhere", where=(Where(),), first_changed=None)
    monkeypatch.setitem(known_findings(), "anywhere", anywhere)
    # This finding loses the weights in one cell, and in the other only changes the next step.
    lost = Verdicts(parts=dict.fromkeys(PARTS, "corrupt"), findings=("prng-default", "anywhere"))
    milder = Verdicts(parts=OTHER_DRAW.parts, findings=("anywhere",))
    answerer, still = answerer_with(axis("optax", {(0, 2): lost, (1, 1): milder})), "jax==0.6.0,equinox==0.11.9,optax=="
    answer, _ = ask(answerer, still + "0.2.0", still + "0.2.5")
    assert (answer.word, answer.findings) == ("no", ("anywhere",))


def test_a_failure_that_no_finding_explains_always_counts_and_names_the_release_to_stay_below():
    answerer = answerer_with(axis("optax", {(0, 1): NEW_ERROR, (0, 2): NEW_ERROR}))
    answer, question = ask(answerer, OLD, MIDDLE)
    assert (answer.word, dict(answer.parts)["weights"], answer.blamed) == ("no", "yes", ("optax",))
    assert limit_of(answerer, answer, question) == Limit("optax", "0.2.4", "0.2.0", "yes")


def test_a_limit_does_not_promise_what_a_second_library_breaks():
    answerer = answerer_with(axis("optax", {(0, 1): NEW_ERROR}), axis("equinox", {(0, 1): NEW_ERROR}))
    assert limit_of(answerer, *ask(answerer, OLD, MIDDLE)).then is None


@pytest.mark.parametrize("failing", [0, 1])
def test_a_resize_that_fails_in_either_release_is_a_no(failing):
    answerer = answerer_with(axis("optax", resized=[NEW_ERROR if at == failing else PASS for at in range(3)]))
    assert [ask(answerer, OLD, MIDDLE, move)[0].word for move in ("same", "fewer", "more")] == ["yes", "no", "unknown"]


@pytest.mark.parametrize("verdict", ["harness-error", "unsupported", "broken-stack"])
def test_an_axis_that_could_not_run_is_not_outvoted_by_the_others(verdict):
    lost = Verdicts(parts=dict.fromkeys(PARTS, verdict), detail="it did not run")
    assert ask(answerer_with(axis("optax", {(0, 1): lost})), OLD, MIDDLE)[0].word == "unknown"


@pytest.mark.parametrize(
    ("load", "word", "words"),
    [
        ("jax==0.4.38,equinox==0.11.3", "no", "jax 0.4.38 and equinox 0.11.3 install, but do not import together"),
        ("jax==0.6.0,equinox==0.11.3", "no", "as measured with jax 0.4.38 and equinox 0.11.3: AttributeError"),
        ("jax==0.4.38,equinox==0.13.0", "no", "equinox 0.13.0 requires jax>=0.6"),
        (
            "jax==0.4.38,equinox==0.11.9,optax==0.2.5",
            "unknown",
            "optax 0.2.5 was never measured beside a release of jax",
        ),
        ("jax==0.4.38,equinox==0.11.9,optax==0.2.1", "unknown", "optax 0.2.1 was not measured"),
    ],
)
def test_libraries_that_do_not_work_together_are_named(load, word, words):
    answer, _ = ask(answerer_with(), OLD, load)
    assert (answer.word, words in answer_sentence(answer)) == (word, True), answer_sentence(answer)


def test_the_newest_release_stops_before_a_failure_and_brings_what_it_needs():
    answerer = answerer_with(axis("optax", {(0, 2): NEW_ERROR}))
    [side] = answerer.known.find(OLD)
    found = {each.library: each for each in reaches(answerer, ["equinox"], side, "same")}
    assert {name: each.release for name, each in found.items()} == {
        "equinox": "0.13.0",
        "optax": "0.2.4",
        "jax": "0.6.0",
    }
    assert (found["jax"].moving, found["jax"].word, found["optax"].stopped_by.word) == (
        {"equinox": "0.11.9"},
        "care",
        "no",
    )
    assert {ask(answerer, OLD, each.stack)[0].word for each in found.values()} == {"yes", "care"}


def test_drift_takes_its_pairs_from_the_published_sweep_and_leaves_the_others_to_be_tried():
    pairs = ("0.6.4", "0.4.38"), ("0.6.4", "0.5.0"), ("0.11.6", "0.4.30"), ("0.6.4", "0.3.25")
    rows = [Drift(group="pair", row=orbax, column=jax) for orbax, jax in pairs]
    found = drift_in_store(rows, answerer_in(PUBLISHED))
    assert [found[row].stage if row in found else "open" for row in rows] == [None, "save", "resolve", "open"]
    assert "enable_memories" in found[rows[1]].detail


@pytest.mark.parametrize(
    ("save", "finding"),
    [
        ("optax==0.2.7,jax==0.10.0", "optax-import-jax-0.10"),
        ("orbax-checkpoint==0.5.16,jax==0.4.30", "orbax-0.5.16-jax-0.4.30"),
        ("orbax-checkpoint==0.5.18,jax==0.4.30,tensorstore==0.1.61,numpy==2.0.0", "tensorstore-numpy-2"),
    ],
)
def test_a_pair_that_is_known_not_to_save_is_a_no_although_no_axis_has_it(save, finding):
    answerer = answerer_in(PUBLISHED)
    [question] = answerer.known.questions((save, "orbax-checkpoint==0.5.20"), (None, None))
    answer = answerer.answer("linen", question.save, question.load, "same")
    assert (answer.word, answer.findings) == ("no", (finding,))


def test_no_named_stack_stands_in_for_releases_that_lack_the_workload():
    sides = "orbax-checkpoint==0.7.0", "orbax-checkpoint==0.10.3,flax==0.7.5,optax==0.1.7,jax==0.4.23"
    answerer = answerer_in(PUBLISHED)
    [question] = answerer.known.questions(sides, ("4", "8"))
    assert answerer.answer("nnx", question.save, question.load, "more").is_absent
