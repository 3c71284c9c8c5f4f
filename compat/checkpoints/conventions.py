"""What the layout of a torch trainer's state shows of the keys and containers that its format did not store."""

import ast
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from compat.checkpoints.contents import (
    AS_NAME,
    AS_TEXT,
    Branch,
    Container,
    Key,
    Leaf,
    branches_of,
    leaves_under,
    matches,
    path_of,
    tree_of,
)
from compat.worker.records import ContainerRecord

# The settings of torch's optimisers that are tuples.
TUPLE_SETTINGS = ("betas", "etas", "step_sizes", "eps")
COUNTER = Container(type="Counter", shell=pickle.dumps(Counter(), 4).hex())
EMPTY_DICT = ContainerRecord(kind="container", type="dict", items=[], ordered=False, keeps_order=False)


def with_conventions(leaves: Sequence[Leaf], integer_keys: Sequence[re.Pattern[str]] = ()) -> list[Leaf]:
    """Give one item's leaves their lost types again. Under the paths that `integer_keys` match, the user knows them."""
    if not leaves:
        return []
    tree, left_out = tree_of(leaves), Leaf(leaves[0].item, None, (), EMPTY_DICT)
    for keys, branch in branches_of(tree):
        if left_out.item.kind == "dcp":
            _add_empty_dicts(branch, left_out)
        branch.container = replace(branch.container, source_path=path_of(keys))
        if matches(integer_keys, path_of(keys)):
            _number_keys(branch, (int,))
        for child, container in conventional_children(branch):
            if not child.container.type:
                child.container = container
                _number_keys(child, (int, float))
    return [replace(leaf, source_path=leaf.path) for leaf in leaves_under(tree)]


def conventional_children(branch: Branch) -> Iterator[tuple[Branch, Container]]:
    """Yield the parts of an optimiser's or a scheduler's state whose form is known, each with that form."""
    groups = _parameter_groups(branch)
    parameters = [leaf.record for group in groups for leaf in leaves_under(group.children["params"][1])]
    are_numbered = any(each["kind"] == "array" and "int" in each["dtype"] for each in parameters)
    if isinstance(state := branch.child("state"), Branch) and are_numbered and state.container.base == "dict":
        yield state, Container(type="dict")
    for setting in (group.child(name) for group in groups for name in TUPLE_SETTINGS):
        if isinstance(setting, Branch) and setting.container.base in ("list", "tuple"):
            yield setting, Container("tuple", "tuple")
    milestones = branch.child("milestones")
    is_schedule = {"gamma", "last_epoch"} <= branch.children.keys()
    if is_schedule and isinstance(milestones, Branch) and milestones.container.base == "dict":
        yield milestones, COUNTER


def literal_of(key: Key) -> object:
    """Return the number, tuple or the like that a key of unknown type spells, or else its text."""
    if key.kind in (AS_TEXT, AS_NAME) and re.fullmatch(r"[-\d(].*|None|True|False|b['\"].*", key.text):
        try:
            value = ast.literal_eval(key.text)
        except (ValueError, SyntaxError, TypeError):
            return key.text
        return value if str(value) == key.text else key.text
    return key.text


def _parameter_groups(branch: Branch) -> list[Branch]:
    groups = branch.child("param_groups")
    found = [group for _, group in groups.children.values()] if isinstance(groups, Branch) else []
    return [group for group in found if isinstance(group, Branch) and "params" in group.children]


def _number_keys(branch: Branch, types: tuple[type, ...]) -> None:
    for text, (key, child) in branch.children.items():
        if branch.container.base == "tuple":
            branch.children[text] = replace(key, kind="InTuple"), child
        elif type(value := literal_of(key)) in types:
            branch.children[text] = replace(key, kind=type(value).__name__), child


def _add_empty_dicts(branch: Branch, empty: Leaf) -> None:
    """DCP stores no empty dict. A gap in a list was one, and so was the state of an optimiser that has none."""
    if branch.container.base == "list":
        places = map(str, range(max(map(int, branch.children)) + 1))
        branch.children = {text: branch.children.get(text, (Key("InList", text), empty)) for text in places}
    elif _parameter_groups(branch) and "state" not in branch.children:
        branch.children = {"state": (Key(AS_TEXT, "state"), empty), **branch.children}
