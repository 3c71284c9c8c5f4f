"""Run the flows of the commands in this process."""

import re

from compat.checkpoints.contents import by_path
from compat.checkpoints.inventory import take_inventory
from compat.stacks.catalog import named_stacks
from compat.workflows.compare import Comparer
from compat.workflows.convert import Conversion

STACKS = [named_stacks()[name] for name in ("0.11", "torch2.13")]
USUAL = {"orbax": "0.11", "safetensors": "0.11", "dcp": "torch2.13", "torch": "torch2.13"}


def whole(path, deep=True):
    found = take_inventory(path, deep)
    found.require_whole(for_resume=True)
    return found


def leaves(readers, path):
    return by_path(Comparer(readers, STACKS).leaves(whole(path)))


def compare(readers, one, other, renames=(), tolerance=None, drops=(), allow=()):
    sides = [whole(path, deep=False) for path in (one, other)]
    comparer = Comparer(readers, STACKS, tolerance, list(map(re.compile, drops)), allow)
    return comparer.compare(sides, [(re.compile(a), b) for a, b in renames])


def convert(readers, source, target, to, stack=None, renames=(), drops=(), allow=(), integer_keys=()):
    stack, found = named_stacks()[stack or USUAL[to]], take_inventory(source)
    found.require_whole()
    edits = [(re.compile(a), b) for a, b in renames], list(map(re.compile, drops)), allow
    job = Conversion(found, target, to, stack, readers, STACKS, *edits, list(map(re.compile, integer_keys)))
    return "\n".join(job.run())
