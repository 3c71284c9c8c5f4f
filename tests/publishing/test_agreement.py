"""The published run is complete, and all outputs give one answer for each of its cells, moves and workloads."""

import itertools

from compat.answers.answerer import answerer_in
from compat.model.files import PUBLISHED
from compat.stacks.catalog import named_stacks
from compat.subjects.workloads import catalog
from tests.report.test_agreement import (  # noqa: F401
    answers,
    covered_answers,
    failed_results,
    test_a_cell_has_the_colour_of_the_chosen_workload,
    test_a_part_is_yes_only_where_its_result_passed,
    test_each_block_of_each_table_of_releases_holds_only_pairs_with_its_answer,
    test_each_finding_shows_in_every_move_that_its_rule_covers,
    test_no_yes_stands_where_a_result_of_that_workload_failed,
    test_the_page_says_what_ask_says,
    test_the_readmes_picture_is_the_grid_that_the_site_opens_on,
    test_they_agree_on_any_releases_of_each_library,
)
from tests.report.test_page import (  # noqa: F401
    test_bugs_lead_and_each_has_a_link_or_the_text_of_a_report,
    test_each_page_fits_a_phone_and_shows_no_internal_term,
    test_the_first_page_is_small,
)
from tests.report.test_search import test_each_finding_is_found_from_its_traceback_as_the_commands_find_it  # noqa: F401


def test_it_has_each_pair_of_pinned_stacks_and_each_workload(report):
    assert report.results.stacks.keys() == {name for name, stack in named_stacks().items() if stack.lock_name}
    assert set(report.results.cells) == set(itertools.product(report.results.stacks, repeat=2))
    assert report.workloads == list(catalog().workloads)
    assert len(failed_results(report, report.results.cells)) > 500


def test_each_finding_of_the_run_is_covered_by_its_rule_in_some_answer(report, answers):  # noqa: F811
    covered = {entry.id for entry, _ in covered_answers(report, answers)}
    assert {finding.id for finding in report.results.findings if not finding.needs_a_fault} <= covered


def test_the_answers_that_ship_are_those_of_the_published_results(report):
    assert answerer_in(PUBLISHED).measurements == report.measurements
