"""The tables of formats agree with the worker and the commands, which name the same things by strings."""

import ast
import builtins
from typing import get_args

import pytest

from compat.checkpoints.contents import ChangeKind
from compat.checkpoints.formats import WRITERS, arrays, dcp, huggingface, msgpack, orbax, safetensors, torch_files
from compat.checkpoints.item import JSON, CheckpointFormat, Reader
from compat.cli.checkpoints import convert
from compat.subjects.excerpt import Excerpt

MODULES = (arrays, dcp, huggingface, msgpack, orbax, safetensors, torch_files)
VALUES = [JSON, *(value for module in MODULES for value in vars(module).values())]
READERS = [each.reader if isinstance(each, CheckpointFormat) else each for each in VALUES]
RECIPES = {(r.module, name) for r in READERS if isinstance(r, Reader) for name in (*r.recipes, r.trusting) if name}


def copy_from_worker(module, name):
    excerpt = Excerpt()
    excerpt.add(f"checkpoints/{module}", name)
    return excerpt


@pytest.mark.parametrize(("module", "recipe"), sorted(RECIPES))
def test_each_recipe_can_be_printed_as_a_program_of_its_own(module, recipe):
    excerpt = copy_from_worker(module, recipe)
    names = [name for _, name in excerpt.definitions]
    assert recipe in names and len(set(names)) == len(names) and set(names).isdisjoint(dir(builtins))
    tree = ast.parse("\n".join([*excerpt.imports, *excerpt.definitions.values()]))
    assert not any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree))


@pytest.mark.parametrize("writer", WRITERS.values())
def test_the_worker_has_the_functions_that_a_writer_names(writer):
    for name in filter(None, (writer.function, writer.proof_recipe)):
        assert copy_from_worker(writer.format.reader.module, name).definitions


def test_the_options_of_convert_offer_what_the_tables_hold():
    choices = {option.name: getattr(option.type, "choices", None) for option in convert.params}
    assert (list(choices["to"]), tuple(choices["allow"])) == (list(WRITERS), get_args(ChangeKind))
