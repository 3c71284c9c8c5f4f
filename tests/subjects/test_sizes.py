"""The cases of size really cross the libraries' thresholds."""

import json
import math
import subprocess
from dataclasses import replace

import pytest

from compat.model.case import TREE_FORMATS, leaves
from compat.subjects.trees.generate import sized_cases
from compat.subjects.trees.hazards import FAMILIES
from compat.subjects.trees.subject import TreeSubject

COUNT_CHUNKS = """
import sys, tensorstore
store = tensorstore.KvStore.open({"driver": "ocdbt", "base": "file://" + sys.argv[1]}).result()
print(sum(key.startswith(b"table/c") for key in store.list().result()))
"""


def saved(evaluator, family, hazard, stack, on):
    [case] = sized_cases(family, 0, [on], [], [hazard])
    history = TreeSubject(case).history(stack, stack)
    return evaluator.ending(replace(history, steps=history.steps[:1])).saved.path


def test_one_shard_is_written_as_several_chunks(evaluator, environments):
    folder = saved(evaluator, ("jax", "jax"), "chunks", "0.11", "1x1")
    assert int(subprocess.check_output([environments["0.11"].interpreter, "-c", COUNT_CHUNKS, folder / "1/state"])) > 10


def test_values_lie_in_data_files_of_their_own(evaluator):
    folder = saved(evaluator, ("jax", "jax"), "data-files", "0.11", "1x4")
    assert sum(file.stat().st_size > 1 << 14 for file in folder.rglob("d/*")) > 1
    folder = saved(evaluator, ("torch", "torch"), "data-files", "torch2.13", "1x1")
    assert len(list(folder.rglob("__0_*.distcp"))) > 1


def test_safetensors_come_in_several_files(evaluator):
    folder = saved(evaluator, ("jax", "torch"), "data-files", "0.11", "1x1")
    assert len(set(json.loads(next(folder.rglob("*.index.json")).read_text())["weight_map"].values())) > 1


@pytest.mark.parametrize("family", [("jax", "jax"), ("torch", "torch")])
def test_one_case_has_thousands_of_leaves(family):
    assert len(leaves(sized_cases(family, 0, only=["many-leaves"])[0].tree)) > 2000


def test_each_format_has_a_case_above_two_gib_but_only_when_asked():
    cases = [case for family in FAMILIES for case in sized_cases(family, 0, only=["huge"])]
    assert {side.format for case in cases for side in (case.save, case.load)} == set(TREE_FORMATS)
    assert min(4 * math.prod(leaves(case.tree)[0].shape) for case in cases) > 2**31
    usual = [leaf for family in FAMILIES for case in sized_cases(family, 0) for leaf in leaves(case.tree)]
    assert max(math.prod(leaf.shape) for leaf in usual) < 2**20
