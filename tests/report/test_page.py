"""The page answers the question at its top, and its grid, findings and tables lead to each other."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from compat.findings.script import download_pieces
from compat.model.files import revise
from compat.report import documents
from compat.report.contents import Report
from tests.conftest import PLAIN, ROUND_TRIP


def cell(page, save, load):
    return page.locator(f'#matrix button[data-save="{save}"][data-load="{load}"]')


def word(page, workload):
    return page.locator(f"#answer-{workload} > summary > .badge")


def type_in(page, **fields):
    for name, text in fields.items():
        page.fill(f"#{name}", text)
        page.press(f"#{name}", "Tab")


def test_an_upgrade_says_what_works_first_and_edge_cases_are_a_click_away(page, address):
    page.goto(f"{address}#save=0.6&load=0.11")
    expect(page.locator("#answer .workload > summary > .badge").first).to_have_text("✓ yes")
    expect(word(page, "nnx")).to_have_text("✗ no")
    expect(word(page, "nnx")).to_be_in_viewport()
    expect(cell(page, "0.6", "0.11")).to_contain_text("nnx")
    page.select_option("#workload", "linen")
    expect(cell(page, "0.6", "0.11")).to_have_class("care")
    expect(page.locator("#answer")).to_contain_text("The weights and the training state come back")
    expect(page.locator("#answer")).not_to_contain_text("silently wrong")
    page.click("#answer .edges > summary")
    expect(page.locator("#answer .edges")).to_contain_text("overwrite each other")


@pytest.mark.parametrize(("before", "after"), [("8", "4"), ("16", "8")])
def test_a_shrink_is_answered_for_its_class_and_the_table_of_moves_agrees(page, address, before, after):
    page.goto(address)
    page.select_option("#workload", "dcp")
    type_in(page, save="2.16", load="torch 2.16", saveDevices=before, loadDevices=after)
    expect(page.locator(".sentence")).to_contain_text(f"torch 2.16.0 on {before} ranks")
    expect(page.locator("#answer a[href*=rank-keys-lost]")).to_be_visible()
    expect(page.locator("#answer .basis")).to_contain_text("Measured for this class of move")
    for shown in (word(page, "dcp"), page.locator("#move-dcp-fewer")):
        expect(shown).to_have_text("≈ with care")


def test_the_trainers_loss_of_weights_is_shown_with_what_was_measured(page, address):
    page.goto(f"{address}#save=torch2.13&load=torch2.16")
    expect(word(page, "hf-trainer")).to_have_text("✗ no")
    expect(page.locator("#measured-with")).to_contain_text("our own trainers, tiny models and a fixed global batch")
    page.select_option("#workload", "hf-trainer")
    expect(page.locator("#answer a[href*=hf-merged-experts]")).to_be_visible()
    expect(page.locator("#measured-with")).to_contain_text("a tiny Llama")


def test_a_release_and_its_named_stack_with_another_flax_are_told_apart(page, address):
    page.goto(f"{address}#workload=nnx&save=0.7&load=0.8")
    expect(page.locator("#save")).to_have_value("Orbax 0.7.0 with flax 0.10.0")
    expect(word(page, "nnx")).to_have_text("≈ with care")
    for typed in ("Orbax 0.7.0", "0.7.0"):
        type_in(page, save="0.7")
        type_in(page, save=typed)
        expect(page.locator("#answer .basis")).to_contain_text("Saved with flax 0.9.0")
        expect(word(page, "nnx")).to_have_text("✗ no")


def test_any_release_can_be_typed_and_one_that_was_never_measured_gets_its_command(page, address):
    page.goto(address)
    type_in(page, save="orbax 0.11.19", load="orbax-checkpoint==0.5.3")
    expect(word(page, "linen")).to_have_text("✗ no")
    type_in(page, load="0.99.1")
    expect(page.locator("#answer .badge")).to_have_text("? unknown")
    expect(page.locator("#answer pre")).to_have_text(
        "ckpt-compat run --save orbax-checkpoint==0.11.19 --load orbax-checkpoint==0.99.1"
    )


def test_a_workloads_own_library_is_named_and_never_takes_a_bare_torch_version(page, address):
    page.goto(address)
    page.select_option("#workload", "lightning")
    type_in(page, save="2.4", load="2.6")
    expect(page.locator(".sentence")).to_contain_text("torch 2.4.1 and resumed with torch 2.6.0")
    expect(page.locator("#answer .basis")).to_contain_text("Saved with lightning 2.4.0, and resumed with 2.5.0")
    type_in(page, load="lightning 1.9")
    expect(page.locator("#answer")).to_contain_text(re.compile(r"There are answers for lightning .*2\.4\.0"))
    expect(page.locator("#answer pre")).to_contain_text("--load uv.lock --workload lightning")


@pytest.mark.parametrize(("save", "load"), [("0.10", "0.11"), ("0.5", "0.10"), ("torch2.16", "torch2.13")])
def test_an_answer_shows_the_convert_commands_that_ask_prints(page, address, report_folder, cli, save, load):
    workload = "dcp" if "torch" in save else "nnx"
    output = cli("ask", "--save", save, "--load", load, "--workload", workload, "--results", report_folder).stdout
    printed = re.findall("ckpt-compat convert .*", output)
    page.goto(f"{address}#workload={workload}&save={save}&load={load}")
    assert printed
    expect(page.locator("#answer .cure code")).to_have_text(printed)
    expect(page.locator("#answer").get_by_text("The way out of")).to_have_count(output.count("The way out of"))


def test_another_framework_resets_the_topologies(page, address):
    page.goto(f"{address}#save=0.6&load=0.11&saveOn=1x8&loadOn=2x2")
    expect(page.locator(".sentence")).to_contain_text("on 4 devices in 2 processes")
    type_in(page, load="torch 2.13")
    expect(word(page, "safetensors")).to_have_text("✓ yes")
    expect(page.locator("#saveDevices")).to_have_value("")
    assert "On=" not in page.url


def test_the_sweep_is_a_picture_whose_blocks_lead_to_their_answers(page, address):
    page.goto(address)
    page.locator("#ranges-dcp button.no").last.click()
    expect(word(page, "dcp")).to_have_text("✗ no")
    expect(word(page, "dcp")).to_be_in_viewport()
    expect(page.locator("#install")).to_contain_text("pip install")


def test_choose_a_cell_follow_it_to_a_finding_and_reload(page, address):
    page.goto(address)
    cell(page, "torch2.16", "torch2.13").click()
    page.click("#answer-dcp > summary")
    page.click("#answer a[href*='dcp-from-2.15']")
    for _ in range(2):
        opened = page.locator(".finding[open]")
        expect(opened).to_contain_text("too many values to unpack")
        expect(opened).to_contain_text("dcp_to_torch_save")
        expect(opened.locator("summary").first).to_be_in_viewport()
        expect(page.locator("#save")).to_have_value("torch 2.16.0")
        page.reload()


def test_bugs_lead_and_each_has_a_link_or_the_text_of_a_report(page, address, report):
    page.goto(address)
    headings = [text.partition(" (")[0] for text in page.locator("#list h3").all_inner_texts()]
    assert headings == ["Library bugs", "Announced changes", "Pitfalls"]
    for bug in (finding for finding in report.results.findings if finding.nature == "fault"):
        card = page.locator(f'[id="finding-{bug.id}"]')
        card.evaluate("card => card.open = true")
        expect(card.locator(f'a[href="{bug.upstream}"]' if bug.upstream else ".report")).to_have_count(1)
    page.click("#finding-key-collision .report > summary")
    expect(page.locator("#finding-key-collision .report")).to_contain_text("import orbax.checkpoint")


@pytest.mark.parametrize("name", ["key-collision", "rank-keys-lost"])
def test_a_reproduction_is_one_download_and_the_one_that_reproduce_runs(page, address, report, name):
    [finding] = [each for each in report.results.findings if each.id == name]
    page.goto(f"{address}#finding={name}")
    with page.expect_download() as download:
        page.click("a.download")
    assert Path(download.value.path()).read_text() == "".join(download_pieces(finding.example))


@pytest.mark.parametrize("link", ["", "save=torch2.16&load=torch2.13&saveOn=8x1&loadOn=16x1&workload=dcp"])
def test_no_internal_term_is_shown(page, address, link):
    page.goto(f"{address}#{link}")
    text = page.inner_text("main").partition("About this run")[0]
    assert re.findall(r"processes:\w+|\b\d+x\d+\b|load-error|corrupt\b|with 0\.\d+\b(?!\.)", text) == []


def test_the_keyboard_moves_through_the_grid_and_a_move_can_be_chosen(page, address):
    page.goto(address)
    cell(page, "0.6", "0.11").focus()
    for key in ("ArrowRight", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert "save=0.5&load=0.12" in page.url
    assert page.locator("#cell svg rect").count() > 2
    page.click("#move-linen-fewer")
    expect(page.locator("#loadDevices")).to_have_value("2")


@pytest.mark.parametrize("link", ["finding=key-collision", "workload=dcp&saveOn=8x1&loadOn=4x1"])
def test_it_fits_a_phone(page, address, link):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{address}#{link}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_cell_whose_job_died_is_missing_and_not_a_pass(page, report, tmp_path):
    results, dead = report.results, ("0.7", "0.7")
    run = revise(results.run, finished=tuple(each for each in results.run.finished if each != dead))
    left = revise(results, run=run, results=tuple(r for r in results.results if r.save == "0.7" != r.load))
    (tmp_path / "index.html").write_text(documents.page(Report(left)))
    page.goto((tmp_path / "index.html").as_uri() + "#save=0.7&load=0.7")
    expect(cell(page, *dead)).to_have_class("missing")
    expect(word(page, "linen")).to_have_text("? unknown")


def test_a_result_that_was_lost_on_our_side_is_never_green(page, cli, write):
    files = write("fine.py", ROUND_TRIP), write("lost.py", f"{ROUND_TRIP}\ndef load(d):\n    raise MemoryError")
    done = cli("run", *PLAIN, "--scenario", files[0], "--scenario", files[1])
    page.goto((done.out / "index.html").as_uri())
    expect(page.locator("#answer")).to_contain_text("the answer is unknown")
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
    type_in(page, save=hostile)
    expect(page.locator("#answer")).to_contain_text(hostile)
    assert page.locator("img").count() == 0


def test_the_table_of_kills_leads_to_a_finding_and_to_the_sealing_code(page, address):
    page.goto(f"{address}#at=survival")
    row = page.locator("#survival tr", has_text="dcp.save into the same folder")
    expect(row.locator("td").first).to_contain_text("silently wrong")
    row.locator("td").last.get_by_role("link").click()
    page.locator("#sealing summary").click()
    expect(page.locator("#sealing pre")).to_contain_text("def newest_folder")
    row.locator("td").first.get_by_role("link", name="silently wrong").click()
    expect(page.locator("#finding-dcp-overwrite-mixed")).to_contain_text("half step 1 and half step 2")
