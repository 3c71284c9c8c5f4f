"""An answer follows from its parts by one rule, and a measurement that went wrong never gives a yes."""

import pytest

from compat.answers.answer import word_of
from compat.answers.answerer import Answerer
from compat.model.measurements import Batch, Heading, Verdicts, fold_table, store_of
from compat.model.results import StackInfo

ALL_PASS = dict.fromkeys(("weights", "training", "continuation"), "pass")


@pytest.mark.parametrize(
    ("parts", "needs_care", "word"),
    [
        ("yes yes yes", False, "yes"),
        ("yes", False, "yes"),
        ("yes yes yes", True, "care"),
        ("yes yes no", False, "care"),
        ("yes no unknown", True, "no"),
        ("no unknown unknown", False, "no"),
        ("yes yes unknown", False, "unknown"),
        ("yes unknown yes", True, "unknown"),
    ],
)
def test_the_four_words(parts, needs_care, word):
    assert word_of(dict(zip(ALL_PASS, parts.split(), strict=False)), needs_care) == word


def answer_from(verdicts_by_move, move):
    tables = [
        fold_table(
            Heading("msgpack", "", name, "1x4", "1x2" if name == "fewer" else "1x4"), 1, {(0, 0): Verdicts(parts=each)}
        )
        for name, each in verdicts_by_move.items()
    ]
    stack = StackInfo(python="3.12", packages={"jax": "0.6.0", "orbax-checkpoint": "0.11.13", "flax": "0.10.6"})
    answerer = Answerer(store_of([Batch(date="", stacks={"own": stack}, tables=tables)]))
    [side] = answerer.sides
    return answerer.answer("msgpack", side, side, move)


@pytest.mark.parametrize(
    ("measured", "move", "word"),
    [
        ({"same": ALL_PASS}, "same", "yes"),
        ({"same": ALL_PASS}, "fewer", "unknown"),
        ({"same": ALL_PASS, "fewer": ALL_PASS | {"training": "corrupt"}}, "fewer", "no"),
        ({"same": ALL_PASS | {"weights": "load-error"}}, "fewer", "no"),
        ({"same": ALL_PASS | {"continuation": "corrupt"}}, "same", "care"),
        ({"same": dict.fromkeys(ALL_PASS, "harness-error")}, "same", "unknown"),
        ({"same": ALL_PASS | {"continuation": "harness-error"}}, "same", "unknown"),
        ({"same": ALL_PASS, "rollback": {"weights": "pass", "training": "pass"}}, "same", "yes"),
        ({"same": ALL_PASS, "rollback": {"weights": "pass", "training": "corrupt"}}, "same", "care"),
        ({"same": ALL_PASS, "rollback": {"weights": "pass", "training": "harness-error"}}, "same", "unknown"),
        ({"same": {}}, "same", "unknown"),
        ({}, "same", "unknown"),
    ],
)
def test_only_a_measurement_of_that_move_gives_a_yes(measured, move, word):
    assert answer_from(measured, move).word == word


@pytest.mark.parametrize(
    ("unmoved", "word", "is_absent"),
    [("pass", "unknown", False), ("load-error", "no", False), ("unsupported", "unknown", True)],
)
def test_a_move_that_cannot_run_is_not_a_workload_that_is_absent(unmoved, word, is_absent):
    measured = {"same": dict.fromkeys(ALL_PASS, unmoved), "fewer": dict.fromkeys(ALL_PASS, "unsupported")}
    answer = answer_from(measured, "fewer")
    assert (answer.word, answer.is_absent) == (word, is_absent)
