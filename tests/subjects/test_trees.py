"""The generator reaches each feature, its cases make valid scripts, and the shrinker keeps what a failure needs."""

import ast
import builtins
import functools
import symtable

import numpy as np
import pytest

from compat.findings.clusters import SHRINK_TRIES
from compat.findings.script import script_files
from compat.model.case import Case, Node, Side, leaves
from compat.model.history import ACTIONS
from compat.model.topology import devices, processes
from compat.planning.plan import read_plan
from compat.subjects.excerpt import Excerpt
from compat.subjects.stored import stored_cases
from compat.subjects.subject import SCRIPT, Trial
from compat.subjects.trees.features import case_features
from compat.subjects.trees.generate import generate
from compat.subjects.trees.source import leaf_values, render
from compat.subjects.trees.subject import TreeSubject
from compat.subjects.trees.variants import shrink

pytestmark = pytest.mark.costly  # The tests share a thousand generated cases.

COMMON = (
    "key:dot key:non-ascii in:list in:tuple in:nested shape:0-d dtype:bfloat16 dtype:float32 save:sharded load:sharded"
)
TREES = (
    "key:slash key:digits key:integer key:dot-twin key:spelling-twin leaf:none leaf:empty leaf:numpy "
    "shape:zero-size "
    "leaf:non-contiguous leaf:numpy-scalar scalar:int scalar:str scalar:huge-int save:replicated "
    "load:partly-replicated save:multi-axis load:one-device save:2-d-mesh guard:larger guard:smaller guard:dtype "
    "guard:extra-key guard:missing-key"
)
REACHED = {
    (
        "jax",
        "jax",
    ): f"{TREES} in:namedtuple in:dataclass leaf:raw-key leaf:typed-key load:3-d-mesh mesh:renamed save:permuted "
    "mode:abstract mode:concrete mode:none mode:numpy save-option:use_ocdbt=false save-option:use_zarr3=true "
    "save-format:standard save-format:asynchronous save-format:manager save-option:items=true load-format:v1 "
    "save-format:msgpack save-format:flax_checkpoints save-option:recipe=as-is save-option:recipe=global "
    "load-format:pmap save-format:replicas load-format:replicas",
    ("torch", "torch"): f"{TREES} save:uneven load:empty-shards leaf:tied save-option:async_save=true "
    "load-option:weights_only=true load-option:weights_only=false save-format:consolidated",
    (
        "jax",
        "torch",
    ): "save-format:jax_npz save-option:index=true load-format:dcp_safetensors leaf:typed-key leaf:tied dtype:int4",
    ("torch", "jax"): "load:x64-off save-format:dcp_safetensors load-format:orbax_safetensors leaf:non-contiguous",
}


@functools.cache
def cases(family):
    """Return enough cases to meet every pair of formats, of which JAX has by far the most."""
    return generate(family, 600 if family == ("jax", "jax") else 150, seed=1)


@pytest.mark.parametrize("family", REACHED)
def test_it_reaches_each_feature(family):
    reached = set().union(*map(case_features, cases(family)))
    assert set(f"{COMMON} {REACHED[family]}".split()) - reached == set()


def test_it_reaches_each_dtype_and_topology():
    jax, torch = cases(("jax", "jax")), cases(("torch", "torch"))
    dtypes = {leaf.dtype for case in jax for leaf in leaves(case.tree)}
    sizes = {"8", "16", "32", "64"}
    wanted = {f"{kind}{size}" for kind in ("int", "uint", "float") for size in sizes} - {"float8"}
    assert wanted | {"bool", "complex64", "complex128", "int4", "float8_e4m3fn", "float8_e5m2"} <= dtypes
    for step in ACTIONS:
        assert {devices(case.side(step).topology) for case in jax} == {1, 2, 3, 4, 6, 8, 16}
        assert {processes(case.side(step).topology) for case in jax} == {1, 2, 4}
        assert {processes(case.side(step).topology) for case in torch} == {1, 2, 3, 4, 6, 8, 16}


@pytest.mark.parametrize("family", REACHED)
def test_cases_are_data_and_render_as_python(family):
    for case in cases(family)[:150]:
        assert Case.model_validate_json(case.model_dump_json()) == case
        for step in ACTIONS:
            compile(render(case, step).text, "case", "exec")


def globals_used(table):
    own = {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
    return own.union(*map(globals_used, table.get_children()))


@pytest.mark.parametrize("family", REACHED)
def test_the_script_of_each_pair_of_formats_defines_each_name_once(family):
    for formats, case in {(case.save.format, case.load.format): case for case in cases(family)}.items():
        script = script_files(Trial(TreeSubject(case), "one", "other"), {}, "target")[SCRIPT]
        functions = [node.name for node in ast.parse(script).body if isinstance(node, ast.FunctionDef)]
        assert [name for name in functions if functions.count(name) > 1] == [], formats
        table = symtable.symtable(script, SCRIPT, "exec")
        defined = {each.get_name() for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
        assert globals_used(table) - defined - set(dir(builtins)) == set(), formats


def test_an_excerpt_brings_the_fallback_of_an_import(tmp_path):
    fallback = "try:\n    from absent import floor\nexcept ImportError:\n    from math import floor\n"
    (tmp_path / "toy.py").write_text(f"{fallback}HALF: float = 2.5\ndef save(): return floor(HALF)")
    excerpt, namespace = Excerpt(), {}
    excerpt.add(str(tmp_path / "toy"), "save")
    exec("\n".join(excerpt.definitions.values()), namespace)
    assert namespace["save"]() == 2


def test_a_hazard_can_run_alone(cli, tmp_path):
    assert cli("plan", "--save", "0.11", "--load", "0.11", "--hazard", "v1", "--examples", 5).status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["plan.json"]
    plan = read_plan(tmp_path / "plan.json")
    assert [trial.subject.case.save.format for trial in plan.trials(plan.cells)] == ["v1"] * 5
    refused = cli("plan", "--save", "0.11", "--load", "0.11", "--hazard", "torch-file")
    assert (refused.status, "bfloat16" in refused.output) == (2, True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4", "bool", "complex128", "uint64"])
@pytest.mark.parametrize("fill", ["bits", "count"])
def test_a_target_starts_wrong_in_every_element(dtype, fill):
    leaf = Node(dtype=dtype, shape=(30,), fill=fill, seed=3)
    right, wrong = (leaf_values(leaf, flag).view("uint8").reshape(30, -1) for flag in (False, True))
    assert (right != wrong).any(axis=1).all()


def test_values_hold_the_edges():
    values = leaf_values(Node(shape=(30,), fill="bits"))
    assert np.isnan(values).any() and np.isinf(values).any() and np.signbit(values[values == 0]).any()


def test_the_shrinker_keeps_what_the_failure_needs_and_no_more():
    def fails(case):
        return {"dtype:bfloat16", "load:sharded"} <= case_features(case)

    start = max(filter(fails, cases(("jax", "jax"))), key=lambda case: len(leaves(case.tree)))
    small = shrink(start, fails, SHRINK_TRIES)
    assert fails(small)
    assert len(leaves(small.tree)) <= 2 < len(leaves(start.tree))
    assert (small.save.topology, devices(small.load.topology)) == ("1x1", 2)


def test_the_shrinker_does_not_carry_one_formats_only_mode_into_another_library():
    def fails(case):
        return case.guard == "larger" and case.mode == "numpy"  # as both Flax and Orbax do

    start = stored_cases()["msgpack-shape-guard"].case
    assert shrink(start, fails, SHRINK_TRIES).load.format == "msgpack"


def test_a_case_beyond_the_limits_is_refused():
    side, deep = Side(format="pytree"), Node()
    for _ in range(40):
        deep = Node(kind="list", children=(deep,))
    for tree in (deep, Node(shape=(10**6, 10**6))):
        with pytest.raises(ValueError, match="limited"):
            Case(tree=tree, save=side, load=side)
