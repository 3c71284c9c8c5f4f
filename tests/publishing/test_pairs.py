"""The published run has tried every allowed pair of hazards, within the oldest and the newest stack of a framework."""

import pytest

from compat.stacks.catalog import pinned_stacks
from compat.subjects.pairs import PairSearch
from compat.subjects.setup_generation import trainers_of


@pytest.mark.parametrize("end", [0, -1], ids=["oldest", "newest"])
@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_each_trainer_has_its_search_with_no_pair_left_untried(report, framework, end):
    label = [stack.label for stack in pinned_stacks() if stack.framework == framework][end]
    searches = (PairSearch(trainer=name, cells=((label, label),)) for name in trainers_of(f"{framework}-{framework}"))
    allowed = {search.trainer: len(search.pairs) for search in searches if search.pairs}
    tallies = [tally for tally in report.results.pairs if tally.save == tally.load == label]
    assert allowed
    assert {tally.trainer: tally.allowed for tally in tallies} == allowed
    assert [tally for tally in tallies if tally.left_open] == []
