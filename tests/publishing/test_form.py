"""These tests of the form need releases that the excerpt in tests/report lacks."""

import re

from playwright.sync_api import expect

from tests.browser import visit
from tests.report.test_form import type_in
from tests.report.test_page import word


def test_a_numpy_that_nobody_typed_does_not_make_the_answer_unknown(page, address):
    visit(page, address, "workload=lightning&save=lightning==2.2.5,torch==2.4.1&load=lightning==2.5.6")
    expect(page.locator("#save-numpy")).to_have_attribute("placeholder", re.compile(r"^1\."))
    expect(word(page)).to_have_text("≈ with care")
    type_in(page, {"save-numpy": "2.1.0"})
    expect(word(page)).to_have_text("? unknown")


def test_an_offer_of_other_releases_names_each_library_that_it_changes(page, address):
    visit(page, address, "workload=linen&save=orbax-checkpoint==0.6.4&load=orbax-checkpoint==0.11.40")
    expect(page.locator("#better")).to_have_text(re.compile(r"Orbax 0\.11\.5.* JAX 0\.4\.34.* it is ✓ yes"))


def test_a_library_that_must_move_goes_to_the_nearest_release_that_works(page, address):
    visit(page, address, "workload=hf-trainer&model=llama&save=transformers==4.46.3&load=transformers==5.27.1")
    expect(page.locator(".sentence")).to_contain_text("resumed with transformers 5.27.1, torch 2.7.0")
    expect(page.locator("#moved")).to_contain_text("torch 2.7.0 too. If they stay")
    visit(page, address, "workload=lightning&save=lightning==2.2.5&load=lightning==2.6.6")
    expect(page.locator("#moved")).to_contain_text("This is with torch 2.3.1, since torch 2.3.0 was not measured")


def test_lightning_1_9_has_an_answer_both_ways(page, address):
    visit(page, address, "workload=lightning&save=lightning==1.9.5,torch==1.13.1&load=lightning==2.5.6")
    expect(word(page)).to_have_text("≈ with care")
    expect(page.locator("#answer > .lines li", has_text="before 2.0.3")).to_contain_text("goes on differently")
    visit(page, address, "workload=lightning&save=lightning==2.2.5&load=lightning==1.9.5")
    expect(page.locator("#answer .lines").first).to_contain_text("at global step 0")
