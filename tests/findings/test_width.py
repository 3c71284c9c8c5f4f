"""An expectation that could hide a new bug excuses nothing."""

import sys
from pathlib import Path

import pytest

import compat
from compat.findings.expectations import Expectation, read_own_expectations
from compat.judge.errors import failure_outcome
from compat.model.verdicts import Symptom
from tests.cli.test_run import EXPECTED, WRONG

FEATURES = frozenset({"scenario:resume", "load-format:manager", "dtype:bfloat16", "topology:changed", "move:fewer"})
DAMAGED = FEATURES | {"fault:damage", "harm:flip", "at:model.pt"}
SILENT = Symptom("corrupt", "wrong value", "w: 8, expected 7")
[LOUD] = failure_outcome("load-error", "RuntimeError: the header is too small").symptoms
[BARE] = failure_outcome("load-error", "AssertionError", origin="load of saving.py: assert step").symptoms
[CRASH] = failure_outcome("crash", "killed by SIGSEGV during load").symptoms
WORDS = "the header is too small"


def entry(symptom, quote, needs, **where):
    fields = {"verdict": symptom.verdict, "symptom": quote, "needs": needs, "where": [where]}
    return Expectation(id="known", title="Known", reason="Because.", **fields)


@pytest.mark.parametrize(
    ("needs", "excuses"),
    [
        ("scenario:resume", True),
        ("scenario:res*", True),
        ("scenario:*sume", True),
        ("dtype:bfloat16|dtype:float8*", True),
        (["scenario:*", "dtype:bfloat16"], True),
        ("scenario:*", False),
        ("scenario*", False),
        ("sc*:??*", False),
        ("scenario:[a-z]*", False),
        ("scenario:[!_]*[!_]", False),
        ("scenario:*e*", False),
        ("scenario:resume|scenario:?*", False),
        ("dtype:[a-e]*", False),
        ("load-format:manager", False),
        (["topology:changed", "move:fewer"], False),
    ],
)
def test_a_silent_finding_takes_a_need_that_singles_it_out(needs, excuses):
    known = entry(SILENT, "wrong value", needs, load="torch<2.7")
    assert (known.describes(SILENT, FEATURES), known.warning is None) == (excuses, excuses)


@pytest.mark.parametrize(
    ("load", "excuses"),
    [
        ("torch<2.7", True),
        ("transformers>=5", True),
        ("own-library<2", True),
        ("torch", False),
        ("torch>=1", False),
        ("torch<99", False),
        ("torch!=2.6.0", False),
        ("python>=3", False),
        ("own-library>=0", False),
    ],
)
def test_an_error_may_be_singled_out_by_a_real_range(load, excuses):
    assert entry(LOUD, WORDS, "scenario:*", load=load).describes(LOUD, FEATURES) == excuses


@pytest.mark.parametrize("quote", ["load-error", "RuntimeError", "load-error: RuntimeError: ", [WORDS, "ValueError"]])
def test_a_verdict_or_a_type_of_error_is_no_symptom(quote):
    known = entry(LOUD, quote, "scenario:resume", load="torch<2.7")
    assert (known.quotes(LOUD), known.describes(LOUD, FEATURES)) == (True, False)


def test_an_error_without_words_is_named_by_its_place():
    assert entry(BARE, "AssertionError in load of saving.py", "scenario:resume").describes(BARE, FEATURES)


@pytest.mark.parametrize(
    ("symptom", "quote", "features", "needs"),
    [
        (CRASH, "killed by SIGSEGV", FEATURES, []),
        (LOUD, WORDS, DAMAGED, ["fault:damage"]),
        (SILENT, "wrong value", DAMAGED, ["fault:damage", "harm:flip", "at:model.pt"]),
    ],
)
def test_a_range_is_not_enough_for_a_crash_or_a_damage(symptom, quote, features, needs):
    assert not entry(symptom, quote, needs, load="torch<2.7").describes(symptom, features)
    assert entry(symptom, quote, [*needs, "scenario:resume"]).describes(symptom, features)


def test_a_stored_file_opens_whole_and_its_wide_entry_is_named():
    warnings = []
    entries = read_own_expectations([Path(__file__).parents[1] / "released/c9efd33/expected.toml"], warnings.append)
    assert (len(entries), len(warnings)) == (5, 1)
    assert "any-scenario is too wide" in warnings[0] and "excuses nothing" in warnings[0]


@pytest.mark.parametrize("version", [1, 2])
def test_the_gate_fails_in_spite_of_a_wide_entry(write, version):
    wide = write("e.toml", f"format = {version}\n" + EXPECTED.replace("scenario:s", "scenario:*"))
    with pytest.warns(UserWarning, match="ours is too wide"), pytest.raises(AssertionError, match="corrupt"):
        compat.assert_survives(write("s.py", WRONG), save=sys.executable, expect=wide)
