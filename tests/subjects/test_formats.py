"""The table of formats agrees with the worker, and a missing library affects only the formats that need it."""

import json
import subprocess
import sys

import pytest

from compat.model.case import TREE_FORMATS, Case, Node, Side
from compat.subjects.excerpt import Excerpt
from compat.subjects.trees.hazards import FAMILIES
from compat.subjects.trees.subject import TreeSubject

# This interpreter has no framework, so stand-ins take the place of the modules that the stack holds.
WORKER_WITH_STAND_INS = """
import json, sys
from unittest.mock import MagicMock
from compat.worker.calls.tree import function_of
from compat.worker.failures import UnsupportedError

class Absent:
    def find_spec(self, name, *_):
        if name in ("flax", "orbax", "safetensors"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
sys.modules.update((name, MagicMock()) for name in sys.argv[1:])
for call in json.load(sys.stdin):
    try:
        print(function_of(call).func.__name__)
    except UnsupportedError as error:
        print(error)
"""
JAX = "jax jax.numpy jax.tree_util"
TORCH = "torch torch.distributed torch.distributed.device_mesh torch.distributed.checkpoint"


def test_each_format_that_a_route_names_has_its_function():
    routes = [route for each in FAMILIES.values() for group in (each.usual, *each.routes.values()) for route in group]
    wanted = {(action, getattr(route, action)) for route in routes for action in ("save", "load")}
    assert {name for _, name in wanted} == set(TREE_FORMATS)
    for action, name in wanted:
        excerpt = Excerpt()
        excerpt.add(f"formats/{TREE_FORMATS[name].module}", f"{action}_{name}")
        assert excerpt.definitions, f"{action}_{name}"


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        (
            f"{JAX} orbax orbax.checkpoint",
            {
                "pytree": "save_pytree",
                "pmap": "flax is not installed",
                "jax_npz": "save_jax_npz",
                "jax_safetensors": "safetensors is not installed",
            },
        ),
        (f"{JAX} flax", {"msgpack": "save_msgpack", "pytree": "orbax is not installed"}),
        (TORCH, {"dcp": "save_dcp", "torch_safetensors": "safetensors is not installed"}),
    ],
)
def test_formats_that_share_a_module_do_not_share_what_they_need(held, expected):
    tree = Node(kind="dict", children=(Node(key="a", kind="none"),))
    cases = [Case(tree=tree, save=Side(format=name), load=Side(format=name)) for name in expected]
    calls = json.dumps([TreeSubject(case).calls["save"] for case in cases])
    command = [sys.executable, "-c", WORKER_WITH_STAND_INS, *held.split()]
    assert subprocess.check_output(command, input=calls, text=True).splitlines() == list(expected.values())
