"""The page in a real browser, drawn from the published results."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from compat.model.files import revise
from compat.model.results import read_results
from compat.report import documents
from tests.browser import EXECUTABLE, chromium
from tests.conftest import PLAIN, ROUND_TRIP

PUBLISHED = Path(__file__).parents[2] / "reports"
pytestmark = pytest.mark.skipif(
    not (EXECUTABLE or os.environ.get("CKPT_COMPAT_NEED_BROWSER")), reason="neither Chromium nor Chrome is on PATH"
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "index.html"
    file.write_text(documents.page(read_results(PUBLISHED)))
    return file.as_uri()


@pytest.fixture
def page(browser):
    opened, problems = browser.new_page(), []
    opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield opened
    opened.close()
    assert problems == []


def cell(page, save, load):
    return page.locator(f'#matrix button[data-save="{save}"][data-load="{load}"]')


def test_choose_a_cell_follow_it_to_a_finding_and_reload(page, address):
    page.goto(address)
    cell(page, "torch2.16", "torch2.13").click()
    expect(page.locator(".sentence")).to_contain_text("Saved with torch 2.16.0")
    page.locator("#answer a", has_text="2.15").click()
    for _ in range(2):
        opened = page.locator(".finding[open]")
        expect(opened).to_contain_text("too many values to unpack")
        expect(opened).to_contain_text("dcp_to_torch_save")
        expect(opened.locator("summary").first).to_be_in_viewport()
        expect(page.locator("#save")).to_have_value("torch2.16")
        page.reload()


def test_a_pasted_error_finds_its_finding(page, address):
    page.goto(address)
    error = 'File "/srv/train.py", line 9\nRuntimeError: Missing key in checkpoint state_dict: dataloader.dp_rank_96.'
    page.fill("#q", error)
    expect(page.locator("#finding-rank-keys-missing")).to_be_visible()
    assert page.locator(".finding").count() <= 3
    page.reload()
    assert "dp_rank_96" in page.input_value("#q")
    page.fill("#q", "zebra quantum")
    expect(page.locator("#found")).to_have_text("No finding matches.")


def test_what_was_not_run_says_so_and_gives_the_command(page, address):
    page.goto(f"{address}#save=0.6&load=0.11&saveOn=3x5&loadOn=1x1")
    expect(page.locator("#answer")).to_contain_text("was not run")
    expect(page.locator("#answer pre")).to_have_text(
        "ckpt-compat run --save 0.6 --load 0.11 --save-on 3x5 --load-on 1x1"
    )


def test_the_keyboard_moves_through_the_grid_and_the_topology_grid_filters(page, address):
    page.goto(address)
    cell(page, "0.6", "0.11").focus()
    for key in ("ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert "save=0.5&load=0.12" in page.url
    page.click("#move-1x8-1x4")
    expect(page.locator("#loadOn")).to_have_value("1x4")
    assert page.locator("#cell svg rect").count() > 2


def test_it_fits_a_phone(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{address}#finding=key-collision")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_cell_whose_job_died_is_missing_and_not_a_pass(page, tmp_path):
    results, dead = read_results(PUBLISHED), ("0.7", "0.7")
    run = revise(results.run, finished=tuple(each for each in results.run.finished if each != dead))
    left = revise(results, run=run, results=tuple(r for r in results.results if (r.save, r.load) != dead))
    (tmp_path / "index.html").write_text(documents.page(left))
    page.goto((tmp_path / "index.html").as_uri())
    expect(cell(page, *dead)).to_have_class("missing")


def test_a_result_that_was_lost_on_our_side_is_never_green(page, cli, write):
    files = write("fine.py", ROUND_TRIP), write("lost.py", f"{ROUND_TRIP}\ndef load(d):\n    raise MemoryError")
    done = cli("run", *PLAIN, "--scenario", files[0], "--scenario", files[1])
    page.goto((done.out / "index.html").as_uri())
    expect(page.locator(".sentence")).to_contain_text("the answer is unknown")
    expect(page.locator("#move-1x1-1x1")).to_have_class("harness-error")
    assert page.locator("#matrix .pass").count() == 0


def test_keys_errors_and_names_stay_text(page, cli, write):
    hostile = "</script><img src=x onerror=alert(1)>"
    done = cli(
        "run", *PLAIN, "--scenario", write("<b>.py", f"{ROUND_TRIP}\ndef load(d):\n    raise OSError({hostile!r})")
    )
    page.goto((done.out / "index.html").as_uri())
    page.click(".finding > summary")
    expect(page.locator(".finding pre").first).to_contain_text(hostile)
    assert page.locator("img").count() == 0
