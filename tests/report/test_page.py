"""The pages of a report lead to each other, and work on a phone and by keyboard."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from compat.findings.script import download_pieces
from compat.model.files import revise
from compat.report import documents
from compat.report.contents import Report
from compat.report.site.features import guard_tables
from tests.browser import visit
from tests.conftest import PLAIN, ROUND_TRIP

PAGES = [
    "",
    "workload=hf-trainer&model=mixtral&saveOn=8x1&loadOn=3x1",
    "at=grid&workload=dcp&save=torch2.16&load=torch2.13",
    "finding=key-collision",
    "at=workload&workload=nnx",
    "at=library&library=torch",
    *(f"at={name}" for name in ("findings", "workloads", "libraries", "models", "survival", "features")),
]


def cell(page, save, load):
    return page.locator(f'#matrix button[data-save="{save}"][data-load="{load}"]')


def word(page):
    return page.locator("#answer .verdict > .badge")


def test_the_first_page_is_small(page, address):
    files = []
    page.on("request", note := lambda request: files.append(Path(unquote(urlsplit(request.url).path))))
    visit(page, address)
    page.remove_listener("request", note)
    expect(word(page)).to_be_in_viewport()
    assert len(files) == 2
    assert sum(file.stat().st_size for file in files) < 500_000


def test_a_site_without_its_folder_says_so(page, tab, report_folder, tmp_path):
    visit(page, Path(shutil.copy(report_folder / "index.html", tmp_path)).as_uri())
    expect(page.get_by_role("alert")).to_contain_text("data/answers-linen.js did not load")
    tab[1].clear()


def test_choose_a_cell_follow_it_to_a_finding_and_go_back(page, address):
    visit(page, address, "at=grid")
    page.select_option("#workload", "dcp")
    cell(page, "torch2.16", "torch2.13").click()
    page.click("#results > summary")
    expect(page.locator("#results .result").first).to_contain_text("load fails")
    page.click("#chosen a")
    page.click("#answer a[href*='dcp-from-2.15']")
    for _ in range(2):
        expect(page.locator("article")).to_contain_text("too many values to unpack")
        expect(page.locator("article")).to_contain_text("dcp_to_torch_save")
        expect(page.locator("article")).to_contain_text("It shows when saved by")
        page.reload()
    page.go_back()
    page.click("#answer a:text('See the measurements')")
    expect(cell(page, "torch2.16", "torch2.13")).to_have_attribute("aria-pressed", "true")


def test_a_library_leads_to_its_releases_and_a_block_to_its_answer(page, address):
    visit(page, address, "at=libraries")
    page.click("main a:text-is('torch')")
    page.click("summary:has-text('DCP')")
    page.locator("#ranges-dcp-torch-torch button.no").last.click()
    expect(word(page)).to_have_text("✗ no")
    expect(word(page)).to_be_in_viewport()


def test_a_workloads_page_has_its_grid_its_releases_its_kills_and_its_findings(page, address):
    visit(page, address, "at=workloads")
    page.click("main a:has-text('DCP')")
    for part in ("#matrix", "#ranges-dcp-torch-torch", "#survival", "#finding-dcp-from-2\\.15"):
        expect(page.locator(part)).to_be_visible()
    expect(page.locator("#finding-key-collision")).to_have_count(0)


def test_each_cell_of_the_models_leads_to_the_same_answer(page, address):
    visit(page, address, "at=models")
    page.fill("#q", "Mixtral")
    expect(page.locator("#models tbody th")).to_have_text(["mixtral"])
    colours = [button.get_attribute("class") for button in page.locator("#models button").all()]
    assert {"yes", "no"} <= set(colours)
    for n, colour in enumerate(colours):
        page.locator("#models button").nth(n).click()
        expect(word(page)).to_have_class(f"badge {colour}")
        expect(page.locator("#model")).to_have_value("mixtral")
        page.go_back()


def test_bugs_lead_and_each_has_a_link_or_the_text_of_a_report(page, address, report):
    visit(page, address, "at=findings")
    headings = [text.partition(" (")[0] for text in page.locator("#list h3").all_inner_texts()]
    assert headings == ["Library bugs", "Announced changes", "Pitfalls"]
    for bug in (finding for finding in report.results.findings if finding.nature == "fault"):
        page.evaluate("(id) => go(toFinding(id))", bug.id)
        expect(page.locator(f'article a[href="{bug.upstream}"]' if bug.upstream else ".report")).to_have_count(1)
    visit(page, address, "finding=key-collision")
    page.click(".report > summary")
    expect(page.locator(".report")).to_contain_text("import orbax.checkpoint")


@pytest.mark.parametrize("name", ["key-collision", "rank-keys-lost"])
def test_a_reproduction_is_one_download_and_the_one_that_reproduce_runs(page, address, report, name):
    [finding] = [each for each in report.results.findings if each.id == name]
    visit(page, address, f"finding={name}")
    with page.expect_download() as download:
        page.click("a.download")
    assert Path(download.value.path()).read_text() == "".join(download_pieces(finding.example))


@pytest.mark.parametrize("link", PAGES)
def test_each_page_fits_a_phone_and_shows_no_internal_term(page, address, link):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, address, link)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    text = re.sub("ckpt-compat .*", "", page.inner_text("main"))
    assert (
        re.findall(
            r"processes:\w+|\b\d+x\d+\b|load-error|corrupt\b|undefined|\[object|\{(?:model|trouble|count|0|1)\}", text
        )
        == []
    )
    stops = "(tables) => tables.map((each) => each.querySelectorAll(':is(a, button):not([tabindex=\"-1\"])').length)"
    assert set(page.eval_on_selector_all(".scroll", stops)) <= {0, 1}


def test_a_phone_has_a_menu_and_the_chosen_cell_in_view(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, address, "workload=linen&save=0.5&load=0.12")
    expect(page.locator("nav")).to_be_hidden()
    page.click("#menu")
    page.click("nav a:text('Grids')")
    expect(cell(page, "0.5", "0.12")).to_be_in_viewport(ratio=1)
    expect(page.locator("nav")).to_be_hidden()


def test_the_keyboard_moves_through_the_grid_and_leaves_it_with_one_tab(page, address):
    visit(page, address, "at=grid")
    cell(page, "0.6", "0.11").focus()
    for key in ("ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(cell(page, "0.5", "0.12")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#chosen a")).to_be_focused()
    page.click("#move-linen-fewer")
    expect(page.locator("#loadDevices")).to_have_value("2")


def test_a_cell_whose_job_died_is_missing_and_not_a_pass(page, report, tmp_path):
    results, dead = report.results, ("0.7", "0.7")
    run = revise(results.run, finished=tuple(each for each in results.run.finished if each != dead))
    left = revise(results, run=run, results=tuple(r for r in results.results if r.save == "0.7" != r.load))
    (tmp_path / "index.html").write_text(documents.page(Report(left)))
    visit(page, (tmp_path / "index.html").as_uri(), "at=grid&save=0.7&load=0.7")
    expect(cell(page, *dead)).to_have_class("missing")
    page.click("#chosen a")
    expect(word(page)).to_have_text("? unknown")


def test_a_result_that_was_lost_on_our_side_is_never_green(page, cli, write):
    files = write("fine.py", ROUND_TRIP), write("lost.py", f"{ROUND_TRIP}\ndef load(d):\n    raise MemoryError")
    done = cli("run", *PLAIN, "--scenario", files[0], "--scenario", files[1])
    page.goto((done.out / "index.html").as_uri())
    expect(page.locator("#answer")).to_contain_text("the answer is unknown")
    expect(page.locator("#move-1x1-1x1")).to_have_class("harness-error")
    page.click("nav a:text('Grids')")
    expect(page.locator("#matrix button")).to_have_class("harness-error")


def test_keys_errors_and_names_stay_text_in_one_file_and_in_a_site(page, cli, write, tmp_path):
    hostile = "</script>'\\<img src=x onerror=alert(1)>"
    scenario = write("<b>.py", f"{ROUND_TRIP}\ndef load(d):\n    raise OSError({hostile!r})")
    out = cli("run", *PLAIN, "--scenario", scenario).out
    cli("report", out, "--site", "--out", "site")
    assert not (out / "data").exists()
    for folder in (out, tmp_path / "site"):
        visit(page, (folder / "index.html").as_uri())
        page.click("#answer .lines a")
        expect(page.locator("article pre").first).to_contain_text(hostile)
        assert page.locator("img").count() == 0


def test_the_table_of_kills_keeps_its_headings_and_leads_to_the_safe_way_to_save(page, address):
    page.set_viewport_size({"width": 1280, "height": 300})
    visit(page, address, "at=survival")
    page.locator("#survival tr").last.scroll_into_view_if_needed()
    page.eval_on_selector(".scroll", "frame => frame.scrollIntoView()")
    expect(page.locator("#survival thead")).to_be_in_viewport()
    row = page.locator("#survival tr", has_text="dcp.save into the same folder")
    expect(row.locator("th").first).to_contain_text("torch.distributed.checkpoint (DCP)")
    row.locator("td").first.get_by_role("link", name="silently wrong").click()
    expect(page.locator("article")).to_contain_text("each scenario that shows it passed")
    page.click("summary:has-text('sealing.py')")
    expect(page.locator("details[open] pre")).to_contain_text("def newest_folder")


@pytest.mark.parametrize(
    ("finding", "callback"),
    [("hf-unfinished-checkpoint", "SealEachCheckpoint"), ("lightning-last-in-place", "SealedCheckpoint")],
)
def test_a_trainers_kill_comes_with_the_callback_that_seals_its_saves(page, address, finding, callback):
    visit(page, address, f"finding={finding}")
    page.click("summary:has-text('_sealing.py')")
    expect(page.locator("details[open] pre")).to_contain_text(f"class {callback}")


def test_the_dtypes_have_a_legend_and_wrong_targets_stand_under_the_library_that_loads(page, address, report):
    visit(page, address, "at=features")
    expect(page.locator("details[open] .legend")).to_contain_text("nothing breaks")
    expect(page.locator("#guards-orbax-checkpoint a[href*=orbax-dtype-guard]").first).to_be_visible()
    orbax = next(each for each in report.results.cases.values() if each.guard and each.load.framework == "jax")
    flax = orbax.model_copy(update={"load": orbax.load.model_copy(update={"format": "msgpack"})})
    cases = dict.fromkeys(report.results.cases, flax)
    assert list(guard_tables(report.results.model_copy(update={"cases": cases}))) == ["flax"]
