"""The published table has a confirmed answer for each third-party trainer, and its page shows them."""

from playwright.sync_api import expect

from compat.model.trainers import read_recipes


def test_each_recipe_has_its_row_with_the_confirmed_answer(report):
    recipes, rows = read_recipes(), report.results.trainers
    assert [row.name for row in rows] == list(recipes)
    assert [row.name for row in rows if not recipes[row.name].trainers[row.name].agrees_with(row.rehearsal)] == []


def test_the_page_gives_the_version_of_each(report, page, address):
    page.goto(f"{address}#at=trainers")
    versions = [f"{row.package} {row.version}" for row in report.results.trainers]
    expect(page.locator("#trainers tbody tr:not(.more)")).to_contain_text(versions)
