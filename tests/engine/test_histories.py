"""The engine runs any history, and knows none by name."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from compat.model.case import Case, Node, Side
from compat.model.files import revise
from compat.model.history import Conduct, History, Step
from compat.subjects.trees.subject import TreeSubject

OLD, NEW = Side(format="pytree", topology="1x4", mesh=(4,)), Side(format="pytree", topology="2x1", mesh=(2,))
WEIGHTS = Node(key="w", shape=(8, 3), fill="bits", save=((0,), ()), load=((0,), ()))


def rollback(*leaves):
    """Save in 0.6. Load in 0.11 on other devices, and save what came back. Load that in 0.6."""
    tree = Node(kind="dict", children=leaves)
    up, down = (TreeSubject(Case(tree=tree, save=save, load=load)) for save, load in ((OLD, NEW), (NEW, OLD)))
    (first, loading), (saving, last) = up.history("0.6", "0.11").steps, down.history("0.11", "0.6").steps
    return History("rollback", (first, replace(loading, save=saving.save), last), up.conduct)


def test_a_rollback_is_a_history(evaluator):
    ending = evaluator.ending(rollback(WEIGHTS))
    assert ending.outcome.verdict == "pass"
    assert len(ending.loaded) == 1  # the one process of the last step, not the two before it


def test_a_rollback_fails_at_the_step_that_goes_wrong(evaluator):
    first, middle, last = (history := rollback(WEIGHTS)).steps
    other = rollback(revise(WEIGHTS, key="renamed")).steps
    late = evaluator.ending(replace(history, steps=(first, middle, other[2]))).outcome
    early = evaluator.ending(replace(history, steps=(first, other[1], last))).outcome
    assert (late.verdict, early.verdict) == ("load-error", "load-error")
    assert late.detail != early.detail  # 0.6 and 0.11 word it differently


def test_the_second_save_writes_what_was_loaded_and_builds_nothing_anew(evaluator):
    first, middle, last = (history := rollback(WEIGHTS)).steps
    unbuildable = replace(middle, save={**middle.save, "source": "def build(): raise RuntimeError"})
    assert evaluator.ending(replace(history, steps=(first, unbuildable, last))).outcome.verdict == "pass"


def test_a_history_that_loads_what_nothing_saved_is_refused():
    first, _, last = rollback(WEIGHTS).steps
    for steps in ((last,), (first, first), (first, last, last), (Step("0.6", "1x1", ()),)):
        with pytest.raises(ValueError, match="history"):
            History("wrong", steps, Conduct("wrong"))


def test_a_copy_of_a_record_is_validated():
    with pytest.raises(ValidationError, match="does not fit"):
        revise(OLD, topology="1x2")
    with pytest.raises(ValidationError, match="mseh"):
        revise(OLD, mseh=(4,))


def test_a_failure_on_the_way_to_the_question_is_no_answer_to_it(evaluator):
    first, _, last = (history := rollback(WEIGHTS)).steps
    failing = replace(rollback(revise(WEIGHTS, key="renamed")).steps[1], premise="nothing to undo")
    outcome = evaluator.ending(replace(history, steps=(first, failing, last))).outcome
    assert (outcome.verdict, outcome.detail[:15]) == ("unsupported", "nothing to undo")


def test_huge_histories_run_one_at_a_time(evaluator, monkeypatch):
    positions, real = [], evaluator.pool.run
    monkeypatch.setattr(evaluator.pool, "run", lambda key, work: positions.append(key.position) or real(key, work))
    histories = [rollback(revise(WEIGHTS, seed=seed)) for seed in range(2)]
    huge = [replace(history, conduct=replace(history.conduct, bulk="huge")) for history in histories]
    assert [ending.outcome.verdict for _, ending in evaluator.run(enumerate(huge))] == ["pass", "pass"]
    assert positions == [0, 1, 2, 0, 1, 2]
