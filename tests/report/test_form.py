"""The form takes a workload's own libraries, or a pasted lock file, and answers with commands that can be run."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.browser import visit
from tests.report.test_page import word

UV_LOCK = 'version = 1\n\n[[package]]\nname = "{}"\nversion = "{}"\ndependencies = [\n    {{ name = "torch" }},\n]\n'
LOCKS = {
    "pip freeze": "# frozen\nPyTorch_Lightning==2.4.0\ntorch==2.6.0+cu124\ntorchmetrics==1.4.0\n",
    "pip list": "Package   Version\n--------- -------\nlightning 2.4.0\ntorch     2.6.0\n",
    "hashes": "\ufefflightning[extra]==2.4.0 \\\r\n    --hash=sha256:00\r\ntorch == 2.6.0 ; os_name == 'posix'\r\n",
    "uv.lock": UV_LOCK.format("lightning", "2.4.0") + UV_LOCK.format("torch", "2.6.0+cpu"),
    "Pipfile.lock": json.dumps({"lightning": {"version": "==2.4.0"}, "torch": {"hashes": [], "version": "==2.6.0"}}),
    "conda": "dependencies:\n  - conda-forge::pytorch=2.6.0=cpu_0\n  - pip:\n    - lightning==2.4.0\n",
    "wheel": "lightning==2.4.0\ntorch @ https://example.org/cpu/torch-2.6.0%2Bcpu-cp311-cp311-linux_x86_64.whl\n",
}


def type_in(page, fields):
    for name, text in fields.items():
        page.fill(f"#{name}", text)
        page.press(f"#{name}", "Tab")


def commands(page):
    page.eval_on_selector_all("#same-question", "all => all.forEach((each) => (each.open = true))")
    expect(page.locator("#answer pre", has_text="ckpt-compat ask")).to_have_count(1)
    return {shlex.split(text)[1]: shlex.split(text)[1:] for text in page.locator("#answer pre").all_inner_texts()}


def test_the_fields_are_the_workloads_libraries(page, address):
    visit(page, address)
    page.select_option("#workload", "hf-trainer torch")
    expect(page.locator("#libraries th")).to_contain_text(
        ["transformers", "accelerate", "safetensors", "torch"], ignore_case=True
    )
    expect(page.locator("#model")).to_be_visible()
    page.select_option("#workload", "nnx jax")
    expect(page.locator("#libraries th")).to_contain_text(["Orbax", "Flax", "optax", "JAX"], ignore_case=True)
    expect(page.locator("#model")).to_be_hidden()


@pytest.mark.parametrize("typed", ["2.4", "v2.4.0", "pytorch-lightning 2.4", "pytorch_lightning==2.4.0", " 2.4.* "])
def test_a_version_under_lightning_is_lightnings_and_torch_stays(page, address, typed):
    visit(page, address, "workload=lightning")
    type_in(page, {"save-lightning": typed, "save-torch": "2.6.0+cu124", "load-lightning": "2.6"})
    said = "Lightning 2.4.0, torch 2.6.0 and resumed with Lightning 2.6.6, torch 2.6.0"
    expect(page.locator(".sentence")).to_contain_text(said)
    expect(page.locator("#load-torch")).to_have_attribute("placeholder", "stays 2.6.0")


def test_the_answer_follows_each_key_and_one_step_back_undoes_the_field(page, address):
    visit(page, address, "workload=lightning&save=lightning==2.4.0")
    page.locator("#load-lightning").press_sequentially("torch 2.6")
    expect(page.locator(".sentence")).to_contain_text(re.compile("resumed with Lightning [\\d.a-z]+, torch 2.6.0"))
    expect(page.locator("#load-lightning")).to_have_value("torch 2.6")
    page.press("#load-lightning", "Enter")
    expect(page.locator("#load-lightning")).to_have_value("")
    expect(page.locator("#load-torch")).to_have_value("2.6.0")
    page.go_back()
    expect(page.locator("#unmoved")).to_be_visible()


def test_numbers_of_devices_alone_ask_about_no_upgrade(page, address):
    visit(page, address, "workload=dcp")
    type_in(page, {"saveDevices": "8", "loadDevices": "4"})
    expect(page.locator(".sentence")).to_contain_text("torch 2.16.0 on 8 ranks and resumed with torch 2.16.0 on 4")


def test_a_series_is_its_last_release_and_the_command_gets_the_same_answer(page, address, cli, report_folder):
    visit(page, address, "workload=hf-trainer")
    type_in(page, {"save-transformers": "4.51", "load-transformers": "5.27", "model": "Mixtral"})
    expect(page.locator("#save-transformers")).to_have_value("4.51.3")
    expect(page.locator("#load-safetensors")).to_have_attribute("placeholder", re.compile("→"))
    expect(word(page)).to_have_text("✗ no")
    found = commands(page)
    said = json.loads(cli(*found["ask"], "--json", "--results", report_folder).stdout)["workloads"]["hf-trainer"]
    expect(page.locator("#in-full")).to_have_text(said["sentence"])
    assert found["rehearse"][5:9] == found["ask"][1:5]


def test_a_library_that_is_held_where_it_cannot_stay_is_a_no(page, address):
    visit(page, address, "workload=linen&save=orbax-checkpoint==0.6.4&load=orbax-checkpoint==0.12.13")
    expect(word(page)).not_to_have_text("✗ no")
    expect(page.locator("#moved")).to_have_text(re.compile(r"Move to .*JAX 0\.\d+.* do not work together"))
    type_in(page, {"load-jax": "0.4.33"})
    expect(page.locator("#answer .verdict")).to_contain_text("does not install beside jax 0.4.33")


def test_the_numbers_of_devices_outlive_what_is_typed_after_them(page, address):
    visit(page, address)
    type_in(page, {"saveDevices": "16", "loadDevices": "8"})
    page.select_option("#workload", "dcp torch")
    type_in(page, {"save-torch": "2.16", "load-torch": "torch 2.16"})
    expect(page.locator(".sentence")).to_contain_text("torch 2.16.0 on 16 ranks and resumed with torch 2.16.0 on 8")
    expect(word(page)).to_have_text("≈ with care")
    expect(page.locator("#answer a[href*=rank-keys-lost]")).to_be_visible()
    expect(page.locator("#answer .basis")).to_contain_text("Measured for this class of move")
    assert "torchrun --nproc-per-node {processes}" in commands(page)["rehearse"][2]


def test_a_field_is_invalid_only_while_it_holds_what_is_wrong(page, address):
    visit(page, address, "workload=dcp")
    type_in(page, {"save-torch": "2.99", "saveDevices": "0"})
    expect(page.locator("[aria-invalid=true]")).to_have_count(2)
    page.select_option("#save", "torch2.6")
    expect(page.locator("[aria-invalid=true]")).to_have_count(0)


@pytest.mark.parametrize(
    ("typed", "stacks"), [("2.99.1", ["torch==2.99.1"] * 2), ("2.99", ["uv.lock"]), ("<img src> $(id)", ["uv.lock"])]
)
def test_only_a_whole_release_that_was_not_measured_goes_into_a_command(page, address, typed, stacks):
    visit(page, address, "workload=dcp")
    type_in(page, {"save-torch": "2.6", "load-torch": typed})
    expect(page.locator("#answer .verdict")).to_contain_text(f"torch {typed} was not measured")
    expect(page.locator("#answer pre")).to_contain_text([f"--load {stack}" for stack in stacks])
    assert (page.locator("#answer pre").count(), page.locator("img").count()) == (len(stacks), 0)


def test_a_release_that_was_not_measured_leads_to_the_nearest_that_was(page, address):
    visit(page, address, "workload=dcp&save=torch==2.6.0&load=torch==2.99")
    offered = page.locator("#nearest .badge").inner_text()
    page.click("#nearest a:text-is('torch 2.16.0')")
    expect(word(page)).to_have_text(offered)
    type_in(page, {"save-torch": "1.13.1"})
    expect(word(page)).to_have_text("? unknown")
    expect(page.locator("#nearest")).to_have_count(0)


@pytest.mark.parametrize(("after", "is_said"), [("3", True), ("16", True), ("4", False)])
def test_the_page_and_ask_say_when_the_arrays_must_divide_anew(page, address, cli, report_folder, after, is_said):
    visit(page, address, f"workload=linen&save=0.12&load=0.12&saveOn=1x8&loadOn=1x{after}")
    texts = page.inner_text("#answer"), cli(*commands(page)["ask"], "--results", report_folder).stdout
    assert [f"must divide by {after}" in " ".join(text.split()) for text in texts] == [is_said] * 2


@pytest.mark.parametrize("form", LOCKS)
def test_a_pasted_lock_file_chooses_the_workload_and_fills_in_the_versions(page, address, form):
    visit(page, address)
    page.fill("#save-lock", LOCKS[form])
    expect(page.locator(".sentence")).to_contain_text("Saved with Lightning 2.4.0, torch 2.6.0 and")
    assert "example.org" not in page.url


def test_what_a_pasted_file_leaves_unclear_or_uncovered_is_said(page, address):
    visit(page, address, "workload=dcp")
    page.fill("#save-lock", "torch>=2.4\n")
    expect(page.locator("#save-lock-note")).to_contain_text("No exact version")
    page.fill("#save-lock", "torch==2.6.0\ndeepspeed==0.16.0\nnumpy==1.26.4\nnumpy==2.2.1\n")
    expect(page.locator("#save-lock-note")).to_contain_text("as 1.26.4 and 2.2.1")
    expect(page.locator("#uncovered")).to_contain_text("deepspeed")


def test_each_band_of_releases_leads_to_its_own_answer(page, address):
    visit(page, address, link := "workload=dcp&save=torch==2.16.0")
    bands = {each.inner_text(): each.get_attribute("class") for each in page.locator(".reach button").all()}
    assert list(bands.items())[-1] == ("✓ 2.15.0 \u2013 2.16.0", "yes")
    for name, colour in bands.items():
        visit(page, address, link)
        page.click(f".reach button:text-is('{name}')")
        expect(word(page)).to_have_class(f"badge {colour}")


@pytest.mark.parametrize("link", ["workload=hf-trainer", "workload=nnx", "workload=lightning&save=torch==2.4.1"])
def test_the_band_that_holds_the_question_has_its_answer(page, address, link):
    visit(page, address, link)
    chosen = [each.get_attribute("class") for each in page.locator(".reach [aria-pressed=true]").all()]
    assert chosen == [word(page).get_attribute("class").split()[1]] * page.locator(".reach tbody tr").count() != []


def test_a_no_leads_to_the_newest_releases_that_do_better(page, address):
    visit(page, address, "workload=dcp&save=torch2.16&load=torch2.13")
    page.click("#better a:text-is('torch 2.15.0 \u2013 2.16.0')")
    expect(word(page)).to_have_text("✓ yes")
    expect(page.locator("#better")).to_have_count(0)


@pytest.mark.parametrize(("save", "load"), [("0.10", "0.11"), ("0.5", "0.10"), ("torch2.16", "torch2.13")])
def test_an_answer_shows_the_convert_commands_that_ask_prints(page, address, report_folder, cli, save, load):
    workload = "dcp" if "torch" in save else "nnx"
    output = cli("ask", "--save", save, "--load", load, "--workload", workload, "--results", report_folder).stdout
    printed = re.findall("ckpt-compat convert .*", output)
    visit(page, address, f"workload={workload}&save={save}&load={load}")
    assert printed
    for summary in page.locator("#answer .cure > summary").all():
        summary.click()
    expect(page.locator("#answer .cure pre")).to_have_text(printed)


def test_a_no_folds_away_only_what_does_not_break_the_load(page, address):
    visit(page, address, "workload=nnx&save=0.6&load=0.11")
    expect(page.locator("#answer")).to_contain_text("NNX optimizer state does not load")
    expect(page.locator("#answer")).not_to_contain_text("fails the whole save")
    page.click("#more-findings > summary")
    expect(page.locator("#more-findings")).to_contain_text("A typed PRNG key fails the whole save")


def test_the_click_that_ends_the_typing_is_not_lost(page, address):
    visit(page, address, "workload=lightning&save=lightning==2.4.0")
    page.locator("#load-lightning").press_sequentially("2.6")
    page.click("#same-question > summary", delay=50)
    expect(page.locator("#same-question pre")).to_contain_text("--load lightning==2.6.6")
    expect(page.locator("#load-lightning")).to_have_value("2.6.6")


def test_edge_cases_are_a_click_away(page, address):
    visit(page, address, "workload=linen&save=0.6&load=0.11")
    expect(page.locator("#answer")).not_to_contain_text("overwrite each other")
    page.click("#answer summary:has-text('edge cases')")
    expect(page.locator("#answer")).to_contain_text("overwrite each other")


def test_one_side_alone_is_said_to_be_no_upgrade_and_latest_is_the_newest_release(page, address):
    visit(page, address, "workload=dcp")
    page.fill("#save-lock", "torch==2.13.0\nnumpy==2.2.6")
    expect(page.locator("#unmoved")).to_be_visible()
    type_in(page, {"load-torch": "latest"})
    expect(page.locator("#load-torch")).to_have_value("2.16.0")
    expect(page.locator("#unmoved")).to_have_count(0)
    assert commands(page)["ask"][2] == "torch==2.13.0,numpy==2.2.6"


def test_a_no_for_some_models_says_so_and_a_hubs_name_leads_to_its_type(page, address):
    visit(page, address, "workload=hf-trainer&save=torch2.13&load=torch2.16")
    expect(word(page)).to_have_text("✗ no, for some jobs")
    expect(page.locator(".part.no")).to_have_text("✗ weights: not in every job")
    expect(page.locator("#for-some li", has_text="llama")).to_contain_text("yes")
    page.click("#all-models > summary")
    expect(page.locator("#all-models")).to_contain_text("Trainer resumes a LLaVA")
    type_in(page, {"model": "meta-llama/Llama-3.1-8B"})
    page.click("#model-hint a:text-is('llama')")
    expect(page.locator("#in-full")).to_contain_text("With llama, the weights and the training state come back")


def test_a_model_that_was_not_measured_there_leads_to_the_nearest_move_where_it_was(page, address):
    visit(page, address, "workload=hf-trainer&model=gpt2&save=transformers==4.49.0&load=transformers==4.51.3")
    expect(word(page)).to_have_text("? unknown")
    offered = page.locator("#nearest .badge").inner_text()
    page.click("#nearest a")
    expect(word(page)).to_have_text(offered)


def test_a_phone_shows_the_verdict_while_the_form_is_filled_in(page, address):
    page.set_viewport_size({"width": 360, "height": 500})
    visit(page, address, "workload=nnx&save=0.6&load=0.11")
    expect(page.locator("#peek .badge.no")).to_be_in_viewport()


def test_no_field_takes_text_that_would_be_lost_while_a_workload_loads(page, address):
    waiting = []
    page.route(re.compile("answers-hf-trainer"), lambda route: waiting.append(route))
    visit(page, address, "workload=dcp")
    page.select_option("#workload", "hf-trainer torch")
    expect(page.locator("#saveDevices")).not_to_be_editable()
    waiting[0].continue_()
    type_in(page, {"model": "llama"})
    expect(page.locator("#in-full")).to_contain_text("llama")


def test_an_upgrade_is_cleared_only_of_what_any_resume_loses(page, address):
    visit(page, address, "workload=lightning&save=lightning==2.4.0,torch==2.4.1&load=lightning==2.6.6")
    expect(page.locator("#any-resume")).to_be_visible()
    visit(page, address, "workload=lightning&save=lightning==2.4.0,torch==2.6.0&load=lightning==2.6.6")
    expect(page.locator("#answer .lines").first).to_contain_text("among its hyperparameters")
    expect(page.locator("#any-resume")).to_have_count(0)


def test_the_code_in_a_workaround_is_selected_by_one_click(page, address):
    visit(page, address, "workload=dcp&save=torch2.6&load=torch2.13")
    page.locator("#answer .lines code").first.click()
    assert page.evaluate("getSelection().toString()") == "DefaultLoadPlanner(allow_partial_load=True)"


def test_an_answer_opens_with_whether_to_resume_and_then_says_what_to_do(page, address):
    visit(page, address, "workload=lightning&save=lightning==2.4.0,torch==2.4.1&load=lightning==2.6.6")
    expect(page.locator("#answer .verdict")).to_contain_text("You can resume, but the run goes on differently")
    expect(page.locator("#answer > .lines li", has_text="no random state")).to_contain_text("What to do: Seed torch")
    expect(page.locator("#answer > .lines .badge:visible")).to_have_text(["≈ goes on differently"])


def test_a_trainer_points_to_the_library_that_would_write_a_sharded_model(page, address):
    visit(page, address, "workload=lightning&save=torch2.6&load=torch2.13")
    page.click("#sharding a:text-is('FSDP')")
    expect(page.locator("#workload")).to_have_value("dcp torch")
    expect(page.locator("#answer")).to_contain_text("Adam state from torch 2.6 or earlier does not load")
