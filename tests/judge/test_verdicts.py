"""The judge gives each pair of recorded trees its verdict. test_planted.py puts it through the real libraries."""

import collections
import enum

import numpy as np
import pytest

from compat.judge.errors import error_signature
from compat.judge.ranks import join_shards, judge
from compat.judge.trees import ComparisonRules
from compat.model.errors import UsageError
from tests.judge.records import record

X = np.arange(1, 7, dtype="float32")
Pair = collections.namedtuple("Pair", "a b")


def verdict(saved, loaded, **rules):
    return judge([record(saved)], [record(loaded)], [None], ComparisonRules(**rules)).verdict


def nan(payload):
    return np.array([0x7FC00000 + payload], "uint32").view("float32")


@pytest.mark.parametrize(
    ("saved", "loaded", "expected"),
    [
        ({"a": X, "b": [None, "s", 2**70]}, {"b": [None, "s", 2**70], "a": X.copy()}, "pass"),
        (nan(1), nan(1), "pass"),
        (X, (X.view("uint32") ^ np.uint32([0, 0, 0, 0, 0, 1])).view("float32"), "corrupt"),
        (nan(1), nan(0), "corrupt"),
        (-0.0, 0.0, "corrupt"),
        (X, X.reshape(2, 3), "corrupt"),
        ({"a": X, "b": X}, {"a": X}, "corrupt"),
        ({"a": X}, {"a": X, "b": 0}, "corrupt"),
        (X * 1e5, (X * 1e5).astype("int16"), "corrupt"),
        (np.array([2**53 + 1]), np.array([2**53 + 1]).astype("float64"), "corrupt"),
        ("7", 7, "corrupt"),
        (X, X.astype("float64"), "changed"),
        ((X,), [X], "changed"),
        ({0: X}, {"0": X}, "changed"),
        (Pair(X, 1), {"a": X, "b": 1}, "changed"),
        (7, np.array(7), "changed"),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0]), "corrupt"),
        (np.ones(1, [("a", "i4"), ("b", "i4")]), np.ones(1, [("b", "i4"), ("a", "i4")]), "changed"),
        (enum.Enum("E", {"A": 1}).A, enum.Enum("E", {"A": 2}).A, "corrupt"),
        (enum.IntEnum("E", {"A": 1}).A, 1, "changed"),
        (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), "changed"),
        (np.array([5], "m8[ns]"), np.array([5], "m8[ps]"), "corrupt"),
        (np.array([(1, 2)], [("a", "i4"), ("b", "i4")]), np.array([(1, 2)], [("b", "i4"), ("a", "i4")]), "corrupt"),
        (enum.Enum("E", {"A": (1,)}).A, enum.Enum("E", {"A": (2,)}).A, "corrupt"),
        ({np.float32(0.1): 1}, {0.1: 1}, "corrupt"),
        ({1, 2}, set(np.array([1, 2])), "pass"),
    ],
)
def test_verdicts(saved, loaded, expected):
    assert verdict(saved, loaded) == expected


def test_a_tolerance_holds_for_its_paths_only():
    rules = {"tolerance": {"next/*": (1e-3, 0)}}
    saved, near = {"next": [X], "now": X}, X * np.float32(1.0001)
    assert verdict(saved, {"next": [near], "now": X}, **rules) == "pass"
    assert verdict(saved, {"next": [X * 2], "now": X}, **rules) == "corrupt"
    assert verdict(saved, {"next": [X], "now": near}, **rules) == "corrupt"
    for step in (200_000, np.array([200_000])):
        assert verdict({"next": [step]}, {"next": [step + 1]}, **rules) == "corrupt"


def test_across_frameworks_a_container_type_is_no_loss_but_a_dtype_is():
    assert verdict({0: (X,)}, {"0": [X]}, across_frameworks=True) == "pass"
    assert verdict(X, X.astype("float64"), across_frameworks=True) == "changed"


def spread(*parts):
    ranks = []
    for start, values in parts:
        array = record(values) | {"shape": [6], "spread": True}
        array["shards"][0]["start"] = [start]
        ranks.append(array)
    join_shards(ranks)
    return ranks


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([(0, X[:2]), (2, X[2:4]), (4, X[4:])], "pass"),
        ([(0, X), (0, X)], "pass"),
        ([(0, X[3:]), (3, X[:3])], "corrupt"),
        ([(0, X), (0, X), (0, X * 0)], "corrupt"),
        ([(0, X[:3]), (0, X[:3])], "corrupt"),
    ],
    ids=["resharded", "replicated", "swapped", "one stale replica", "a shard on no rank"],
)
def test_every_shard_on_every_rank_counts(parts, expected):
    assert (
        judge(spread((0, X[:3]), (3, X[3:])), spread(*parts), [None] * len(parts), ComparisonRules()).verdict
        == expected
    )


@pytest.mark.parametrize(
    ("held", "kind", "expected"), [(X, "jax.Array", "pass"), (-X, "jax.Array", "corrupt"), (X, "copy", "corrupt")]
)
def test_an_array_may_lie_wholly_on_another_process(held, kind, expected):
    whole = record(X) | {"type": "jax.Array"}
    loaded = [record(held) | {"type": kind}, whole | {"shards": [], "spread": True}]
    join_shards(loaded)
    assert judge([whole], loaded, [None, None], ComparisonRules()).verdict == expected


def test_it_never_guesses_which_rank_is_meant():
    with pytest.raises(UsageError, match="rank 1 differs"):
        judge([record(1), record(2)], [record(1)], [None], ComparisonRules())


def test_signatures_ignore_particulars_but_not_wording():
    assert error_signature("KeyError: no 'a.b' in /x/1") == error_signature("KeyError: no 'c' in /y/22")
    assert error_signature("ValueError: too small") != error_signature("ValueError: too large")
