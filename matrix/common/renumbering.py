"""Carry an optimiser's state over to a model with other parameters. Its `state_dict()` knows them only by position."""

import itertools
from typing import Any


def renumbered(saved: dict[str, Any], old: list[list[str]], new: list[list[str]]) -> dict[str, Any]:
    """`old` and `new` name the parameters of each group. A new parameter gets no state, and so starts afresh."""
    old_numbers, new_numbers = ({name: n for n, name in enumerate(itertools.chain(*names))} for names in (old, new))
    kept = (name for name in new_numbers if old_numbers.get(name) in saved["state"])
    groups = zip(saved["param_groups"], new)
    return {
        "state": {new_numbers[name]: saved["state"][old_numbers[name]] for name in kept},
        "param_groups": [{**group, "params": [new_numbers[name] for name in names]} for group, names in groups],
    }
