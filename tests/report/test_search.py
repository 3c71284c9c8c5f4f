"""The page's search finds findings by errors, versions and words, and keeps pasted text out of its links."""

from dataclasses import asdict
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
from playwright.sync_api import expect

from compat.findings.recognition import explain_log
from tests.browser import visit
from tests.findings.everyday_errors import ALIKE, UNRELATED
from tests.findings.test_explain import FORMS, TRACEBACKS

PASTED = """Traceback (most recent call last):
  File "/home/ada/secret/train.py", line 9, in <module>
    dcp.load(state, checkpoint_id=path)
RuntimeError: Missing key in checkpoint state_dict: dataloader.dp_rank_96."""


def in_link(page):
    return dict(parse_qsl(urlsplit(page.url).fragment))


def listed(page):
    return [
        name.removeprefix("finding-") for name in page.eval_on_selector_all(".finding", "all => all.map(e => e.id)")
    ]


@pytest.mark.parametrize(("box", "place"), [("#error", "#answer"), ("#q", "#list")])
def test_a_pasted_error_finds_its_finding_and_stays_out_of_the_link(page, address, box, place):
    visit(page, address, "at=findings" if box == "#q" else "")
    page.fill(box, PASTED)
    for _ in range(2):
        expect(page.locator(place)).to_contain_text("larger world size")
        assert page.locator(f"{place} :is(.match, .finding)").count() <= 3
        assert [text for text in ("ada", "dp_rank_96") if text in page.url.partition("#")[2]] == []
        page.reload()


def test_each_finding_is_found_from_its_traceback_as_the_commands_find_it(page, address, report):
    visit(page, address, "at=findings")
    loud = [f for f in report.results.findings if f.verdict in ("save-error", "load-error")]
    loud = [finding for finding in loud if not finding.needs_a_fault]  # a cut file's error does not tell its cause
    tracebacks = [finding.example.traceback for finding in loud]
    found = page.evaluate("(all) => all.map((text) => search(text).map((finding) => finding.id))", tracebacks)
    assert found == [[match.id for match in explain_log(text)] for text in tracebacks]
    assert all(found) and max(map(len, found)) <= 4


def test_the_page_and_the_command_rank_every_real_traceback_and_everyday_error_alike(page, address):
    visit(page, address, "at=findings")
    logs = [*(form(text) for text in TRACEBACKS.values() for form in FORMS.values()), *UNRELATED, *ALIKE]
    found = page.evaluate("(all) => all.map(explainLog)", logs)
    assert found == [list(map(asdict, explain_log(text))) for text in logs]


def test_the_page_says_how_to_tell_unless_it_is_sure(page, address):
    page.goto(address)
    page.fill("#error", TRACEBACKS["hf-not-a-step"])
    expect(page.locator("#answer dt", has_text="How to tell")).to_have_count(2)
    page.fill("#error", TRACEBACKS["saved-on-a-gpu"])
    expect(page.locator("#answer")).to_contain_text("This error has a known cause.")
    page.click("#answer .match a")
    expect(page.locator("#finding-saved-on-a-gpu")).to_contain_text("map_location")


def test_an_everyday_error_has_no_match(page, address):
    page.goto(address)
    error = "FileNotFoundError: [Errno 2] No such file or directory: 'runs/7/config.json'"
    page.fill("#error", error)
    expect(page.locator("#answer")).to_contain_text("No match")
    page.click("nav a:text('Findings')")
    for text in (error, "zebra quantum"):
        page.fill("#q", text)
        expect(page.locator("#found")).to_have_text("No match.")


@pytest.mark.parametrize(
    ("query", "wanted", "unwanted"),
    [
        ("rollback", "dcp-from-2.15", "key-collision"),
        ("torch 2.16", "dcp-from-2.15", "key-collision"),
        ("orbax 0.4", "loader-0.4", "dcp-from-2.15"),
        ("fewer ranks", "rank-keys-lost", "rank-keys-missing"),
        ("pytorch", "dcp-from-2.15", "key-collision"),
        ("huggingface", "hf-unfinished-checkpoint", "key-collision"),
        ("Hugging Face 4.49", "hf-rng-ranks", "key-collision"),
        ("preempted", "dcp-overwrite-mixed", "dcp-from-2.15"),
        ("torch2.16", "dcp-from-2.15", "dcp-2.3-values"),
        ("pytorch 2.3", "dcp-2.3-values", "key-collision"),
        ("lightning 2.6", "lightning-last-in-place", "dcp-from-2.15"),
        ("FSDP optimiser", "adam-new-setting", "key-collision"),
        ("nnx upgrade", "nnx-optimizer", "loader-0.4"),
    ],
)
def test_it_knows_versions_and_everyday_words(page, address, query, wanted, unwanted):
    visit(page, address, "at=findings")
    page.fill("#q", query)
    assert (wanted in listed(page), unwanted in listed(page), in_link(page)["q"]) == (True, False, query)


@pytest.mark.parametrize(
    ("box", "value", "wanted", "unwanted"),
    [
        ("#library", "transformers", "hf-rng-ranks", "key-collision"),
        ("#nature", "announced", "dcp-from-2.15", "key-collision"),
        ("#present", None, "key-collision", "dcp-2.3-values"),
        ("#unreported", None, "key-collision", "rank-files-2.4"),
    ],
)
def test_a_filter_narrows_the_list_and_outlives_a_reload(page, address, box, value, wanted, unwanted):
    visit(page, address, "at=findings")
    assert {wanted, unwanted} <= set(listed(page))
    page.select_option(box, value) if value else page.check(box)
    visit(page, address, page.url.partition("#")[2])
    assert (wanted in listed(page), unwanted in listed(page)) == (True, False)


def test_the_links_of_the_last_release_still_lead_where_they_did(page, address):
    visit(page, address, "save=torch2.16&saveOn=8x1&load=torch2.13&loadOn=4x1&path=reshard&finding=rank-keys-lost")
    expect(page.locator("article#finding-rank-keys-lost")).to_be_in_viewport()
    page.click("nav a:text('Question')")
    expect(page.locator(".sentence")).to_contain_text("torch 2.16.0 on 8 ranks and resumed with torch 2.13.0 on 4")
    assert "finding" not in in_link(page)
    visit(page, address, f"q={quote(PASTED)}&verdict=load-error")
    assert "rank-keys-missing" in listed(page)
    assert "secret" not in page.url


def test_the_last_line_of_an_error_is_searched_as_words(page, address):
    visit(page, address, "at=findings")
    page.fill("#q", "_pickle.UnpicklingError: Weights only load failed.")
    assert "weights-only" in listed(page)
