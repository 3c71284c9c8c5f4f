"""Any one change to a generated record is noticed, with the right verdict, and no record differs from itself."""

import collections
import copy
import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from compat.judge.ranks import check_saved, judge
from compat.judge.records import is_hollow, nodes
from compat.judge.trees import ComparisonRules
from tests.judge.records import record

# Each dtype, with one that holds all its values.
WIDER = {
    **dict.fromkeys(("bfloat16", "float16", "float8_e5m2"), "float32"),
    "float32": "float64",
    "float64": "complex128",
    "complex64": "complex128",
    **dict.fromkeys(("int8", "uint8", "int32", "uint32"), "int64"),
}
KEYS = st.text("ab0./é", max_size=3) | st.integers(0, 2) | st.tuples(st.integers(0, 1), st.text("0", max_size=1))
PLAIN = st.integers() | st.floats() | st.booleans() | st.text(max_size=4) | st.binary(max_size=3) | st.none()
SEEDED = settings(max_examples=40, database=None, deadline=None, suppress_health_check=list(HealthCheck))
assert ml_dtypes  # which teaches NumPy its dtypes


@st.composite
def arrays(draw):
    """Draw any bits at all, so NaN payloads and subnormals too."""
    dtype, shape = np.dtype(draw(st.sampled_from(list(WIDER)))), draw(st.lists(st.integers(1, 3), max_size=3))
    size = math.prod(shape) * dtype.itemsize
    return np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype).reshape(shape)


def containers(children):
    mappings, lists = st.dictionaries(KEYS, children, max_size=3), st.lists(children, max_size=3)
    return mappings | mappings.map(collections.OrderedDict) | lists | lists.map(tuple)


def values_in(shard, dtype):
    return np.frombuffer(bytes.fromhex(shard["hex"]), dtype).reshape(shard["shape"])


@st.composite
def records(draw):
    """Draw a state with tied tensors and a sparse one. Arrays may be split by rows, and have replicas."""
    tree = draw(st.recursive(arrays() | PLAIN | st.sets(KEYS, max_size=3), containers, max_leaves=8))
    weight, entries = draw(arrays()), draw(st.lists(st.integers(0, 10**9), min_size=1, max_size=4, unique=True))
    state = record({"tree": tree, "wte": weight, "head": weight, "sparse": np.ones(1), 7: draw(st.integers())})
    for number, (path, array) in enumerate(pair for pair in nodes(state) if pair[1]["kind"] == "array"):
        whole = values_in(array["shards"][0], array["dtype"])
        if whole.ndim and draw(st.booleans()):
            rows = [(n, record(whole[n : n + 1])["shards"][0]) for n in range(len(whole))]
            array["shards"] = [shard | {"start": [n, *shard["start"][1:]]} for n, shard in rows]
        array["shards"] = [dict(shard) for shard in array["shards"] * draw(st.integers(1, 2))]
        array |= {"memory": -1 if path in [("wte",), ("head",)] else number, "trainable": draw(st.booleans())}
        if path == ("sparse",):
            parts = {"indices": record(np.array(entries)[:, None]), "values": record(np.array(entries) + 0.5)}
            array |= {"shape": [2 * 10**9], "shards": [], "sparse": parts}
    return state


def is_dense(node):
    return node["kind"] == "array" and "sparse" not in node


def is_sparse(node):
    return "sparse" in node


def is_dict(node):
    return node["type"] == "dict"


def holds_values(node):
    return is_dict(node) and any(not is_hollow(child) for _, _, child in node["items"])


def a_value_of(node, draw):
    return draw(st.sampled_from([item for item in node["items"] if not is_hollow(item[2])]))


def flip_a_bit(node, draw):
    shard = draw(st.sampled_from(node["shards"]))
    data, bit = bytearray.fromhex(shard["hex"]), draw(st.integers(0, 4 * len(shard["hex"]) - 1))
    data[bit // 8] ^= 1 << bit % 8
    shard["hex"] = data.hex()


def lose_a_shard(node, draw):
    start = draw(st.sampled_from(node["shards"]))["start"]
    node["shards"] = [shard for shard in node["shards"] if shard["start"] != start]


def add_a_dimension(node, _):
    for each in (node, *node["shards"]):
        each["shape"] = [1, *each["shape"]]
    for shard in node["shards"]:
        shard["start"] = [0, *shard["start"]]


def widen(node, _):
    for shard in node["shards"]:
        with np.errstate(invalid="ignore"):
            shard["hex"] = values_in(shard, node["dtype"]).astype(WIDER[node["dtype"]]).tobytes().hex()
    node["dtype"] = WIDER[node["dtype"]]


def change_a_value(node, draw):
    alike = {"int": st.integers(), "float": st.floats(), "str": st.text(), "set": st.sets(KEYS)}[node["type"]]
    node["text"] = draw(alike.map(lambda value: record(value)["text"]).filter(lambda text: text != node["text"]))


def move_an_entry(node, _):
    [shard] = node["sparse"]["indices"]["shards"]
    indices = values_in(shard, "int64").copy()
    indices[0] = 10**9 + 1
    shard["hex"] = indices.tobytes().hex()


def make_a_key_text(node, _):
    next(item for item in node["items"] if item[:2] == ["int", "7"])[0] = "str"


def setting(**fields):
    return lambda node, _: node.update(fields)


# The nodes that it fits, the change, and the verdict.
CHANGES = {
    "one bit of one replica": (is_dense, flip_a_bit, "corrupt"),
    "a shard lost": (is_dense, lose_a_shard, "corrupt"),
    "another shape": (is_dense, add_a_dimension, "corrupt"),
    "a value or a set's members": (lambda n: n["type"] in ("int", "float", "str", "set"), change_a_value, "corrupt"),
    "a leaf lost": (holds_values, lambda n, draw: n["items"].remove(a_value_of(n, draw)), "corrupt"),
    "a leaf renamed": (holds_values, lambda n, draw: a_value_of(n, draw).__setitem__(1, "renamed"), "corrupt"),
    "a leaf added": (is_dict, lambda n, _: n["items"].append(["str", "added", record(0)]), "corrupt"),
    "a leaf made None": (is_dense, lambda n, _: n.clear() or n.update(record(None)), "corrupt"),
    "a sparse value": (is_sparse, lambda n, draw: flip_a_bit(n["sparse"]["values"], draw), "corrupt"),
    "a sparse index": (is_sparse, move_an_entry, "corrupt"),
    "a wider dtype": (is_dense, widen, "changed"),
    "an array's type or layout": (lambda n: n["kind"] == "array", setting(type="Other"), "changed"),
    "a container's type": (lambda n: n["kind"] == "container", setting(type="Other"), "changed"),
    "a key's type": (
        lambda n: ["int", "7"] in [i[:2] for i in n.get("items", ())] and is_dict(n),
        make_a_key_text,
        "changed",
    ),
    "an empty container added": (is_dict, lambda n, _: n["items"].append(["str", "added", record({})]), "changed"),
    "requires_grad": (is_dense, lambda n, _: n.update(trainable=not n["trainable"]), "changed"),
    "a tie cut": (lambda n: n.get("memory") == -1, setting(memory=-2), "changed"),
    "a tie made": (lambda n: n.get("memory", -1) != -1, setting(memory=-1), "changed"),
}


@pytest.mark.costly
@seed(0)
@settings(SEEDED, max_examples=200)
@given(records(), st.sampled_from([{}, {"*": (0.1, 0.1)}]))
def test_no_record_differs_from_itself(state, tolerance):
    check_saved([state])
    assert judge([state], [copy.deepcopy(state)], [None], ComparisonRules(tolerance)).verdict == "pass"


@pytest.mark.costly
@pytest.mark.parametrize("name", CHANGES)
@seed(0)
@SEEDED
@given(records(), st.data())
def test_one_change_is_noticed_where_it_was_made(name, state, data):
    (fits, change, verdict), loaded = CHANGES[name], copy.deepcopy(state)
    path, node = data.draw(st.sampled_from([pair for pair in nodes(loaded) if fits(pair[1])]))
    change(node, data.draw)
    outcome = judge([state], [loaded], [None], ComparisonRules())
    assert outcome.verdict == verdict
    if "tie" not in name:  # which shows at either of its ends
        assert all(symptom.path[: len(path)] == path for symptom in outcome.symptoms)
