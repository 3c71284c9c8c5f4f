"""`ask` answers from the published measurements."""

import json
import re

import pytest

from compat.model.files import PUBLISHED
from compat.model.measurements import read_measurements
from tests.published import ask, only_published


def words(answer):
    return " ".join(str(answer[field]) for field in ("answer", "weights", "training", "continuation"))


def test_an_upgrade_that_only_changes_the_random_numbers_is_no_no(cli):
    done = cli("ask", "--save", "0.6", "--load", "0.11", "--json")
    answers = json.loads(done.stdout)["workloads"]
    assert (words(answers["linen"]), answers["linen"]["findings"]) == ("care yes yes no", ["prng-default"])
    assert (words(answers["nnx"]), words(answers["safetensors"])) == ("no no no unknown", "yes yes None None")
    assert "key-collision" in answers["linen"]["edge_cases"]
    first, *_, last = only_published(answers)
    assert (done.status, first, last) == (1, "safetensors", "nnx")
    assert cli("ask", "--save", "0.6", "--load", "0.11", "--workload", "linen").status == 0


@pytest.mark.parametrize(("on", "basis"), [(("8x1", "4x1"), "class"), (("16", "8"), "class"), (("2", "1"), "here")])
def test_any_shrink_names_the_loss_of_per_rank_state(on, basis):
    answers = ask("torch2.16", "torch2.16", on)["dcp"]
    assert (answers["answer"], answers["basis"], "rank-keys-lost" in answers["findings"]) == ("care", basis, True)
    assert "rank-keys-lost" not in ask("torch2.16", "torch2.16", on[::-1])["dcp"]["findings"]


def test_a_workaround_is_shown_beside_a_no(cli):
    done = cli("ask", "--save", "torch2.16", "--load", "torch2.13", "--workload", "dcp")
    assert (done.status, bool(re.search(r"^no +\S", done.stdout, re.M))) == (1, True)
    assert "[dcp-from-2.15]" in done.stdout
    assert "Workaround, tested with these versions" in done.stdout


def test_a_command_that_gets_round_two_findings_is_given_once(cli):
    text = cli("ask", "--save", "0.6", "--load", "0.12", "--workload", "nnx").stdout
    assert text.count("ckpt-compat convert") == 1
    assert re.search(r"\[nnx-dropout\]\s+The way out of \[nnx-optimizer\] covers this too", text)
    text = cli("ask", "--save", "torch2.13", "--load", "torch2.13", "--save-on", "8", "--load-on", "4").stdout
    assert text.count("ds_to_universal") == 1


def test_renamed_devices_reach_the_oldest_loader_only_from_a_jax_that_renamed_them():
    met = {save: "no-target-device-name" in ask(save, "0.4")["linen"]["edge_cases"] for save in ("0.11.0", "0.11")}
    assert met == {"0.11.0": False, "0.11": True}


def test_weights_go_from_jax_to_torch_and_narrowing_is_an_edge_case():
    assert ask("0.11", "torch2.13")["safetensors"]["answer"] == "yes"
    back = ask("torch2.13", "0.11")["safetensors"]
    assert (back["answer"], "x64-narrowing" in back["edge_cases"]) == ("yes", True)


def test_a_release_that_is_no_stack_is_answered_by_the_sweep():
    assert words(ask("torch==2.15.0", "torch==2.14.0")["dcp"]) == "no no no unknown"
    assert words(ask("orbax-checkpoint==0.11.19", "orbax-checkpoint==0.11.20")["linen"]) == "yes yes yes yes"


def test_a_change_of_random_numbers_is_named_for_a_release_that_only_the_sweep_measured():
    answers = ask("0.6", "orbax-checkpoint==0.11.19")["linen"]
    assert (words(answers), answers["findings"]) == ("care yes yes no", ["prng-default"])


def test_dropout_is_no_edge_case_of_nnx():
    assert {"nnx-optimizer", "nnx-dropout"} <= set(ask("0.6", "0.12")["nnx"]["findings"])


def test_the_trainers_own_versions_are_named_and_latest_points_to_a_stack(cli):
    done = cli("ask", "--save", "torch2.6", "--load", "torch2.16", "--workload", "hf-trainer")
    assert "From transformers 4.49.0 to 5.27.1." in done.stdout
    refused = cli("ask", "--save", "0.6", "--load", "latest")
    assert (refused.status, "Ask about 0.12" in refused.output) == (2, True)


def test_a_stack_of_ones_own_with_exact_pins_needs_no_date(cli, write):
    write("ckpt-compat.toml", 'format = 1\n[stacks.production]\npython = "3.11"\npins = ["torch==2.16.0"]')
    done = cli("ask", "--save", "production", "--load", "torch2.13", "--workload", "dcp")
    assert (done.status, "dcp-from-2.15" in done.stdout) == (1, True), done.output


def test_what_was_never_measured_is_unknown_and_comes_with_its_command(cli):
    done = cli("ask", "--save", "torch2.13", "--load", "torch==9.0.0", "--workload", "dcp")
    assert (done.status, "newer than all that was measured" in done.stdout) == (1, True)
    assert done.stdout.splitlines()[-1] == "ckpt-compat run --save torch2.13 --load torch==9.0.0 --workload=dcp"


@pytest.mark.parametrize(("stack", "framework"), [("0.12", "jax"), ("torch2.16", "torch")])
def test_a_framework_that_is_newer_than_all_leaves_the_libraries_on_it_unknown(write, stack, framework):
    versions = read_measurements(PUBLISHED).run.stacks[stack].packages | {framework: "9.0.0"}
    answers = ask(stack, write("requirements.txt", "\n".join(map("==".join, versions.items()))))
    assert len(answers) > 5
    add_ons = {"jax": "", "torch": " What this change does to deepspeed and peft was not measured."}[framework]
    assert {(each["answer"], each["sentence"]) for each in only_published(answers).values()} == {
        ("unknown", f"Not known: {framework} 9.0.0 is newer than all that was measured.{add_ons}")
    }


def test_versions_that_do_not_import_together_are_named(write):
    new = write("requirements.txt", "orbax-checkpoint==0.12.13\njax==0.12.2\nflax==0.12.12")
    answers = ask("0.12", new)["nnx"]
    assert (answers["answer"], answers["findings"]) == ("no", ["nnx-import-jax-0.12.2"])


def test_a_release_is_found_however_it_is_spelt(write):
    spellings = write("short.txt", "torch==2.6+cpu"), write("listed.txt", "torch 2.6"), "torch 2.6.0"
    assert [ask(each, each)["dcp"]["answer"] for each in spellings] == ["yes"] * 3


def lock_with(**versions):
    source = 'source = { registry = "https://index.example/simple" }'
    packages = (f'[[package]]\nname = "{name}"\nversion = "{each}"\n{source}\n' for name, each in versions.items())
    needs = ", ".join(f'{{ name = "{name}" }}' for name in versions)
    root = f'[[package]]\nname = "trainer"\nversion = "1"\nsource = {{ virtual = "." }}\ndependencies = [{needs}]\n'
    return 'version = 1\nrequires-python = ">=3.12"\n' + "".join(packages) + root


def test_lock_files_are_read_with_no_cache_and_no_index(cli, write, tmp_path):
    old = write("old/uv.lock", lock_with(torch="2.16.0+cu130"))
    new = write("requirements.txt", "\ufefftorch == 2.13.0  # pinned\r\nnumpy\r\n")
    offline = {"CKPT_COMPAT_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1", "PATH": ""}
    done = cli("ask", "--save", old, "--load", new, "--json", **offline)
    answers = json.loads(done.stdout)["workloads"]
    assert (done.status, answers["dcp"]["answer"], answers["torch-save"]["answer"]) == (1, "no", "yes")
    assert not answers["lightning"]["available"]
    assert not (tmp_path / "cache").exists()


def test_a_workaround_counts_as_tested_for_a_file_with_the_very_versions_that_were_measured(cli, write):
    measured = read_measurements(PUBLISHED).run.stacks["0.6"]
    lines = [f"{name}=={version}\n" for name, version in measured.packages.items()]
    for name, kept, words in (("same.txt", lines, "tested with"), ("other.txt", lines[1:], "not verified for")):
        old = f"{write(name, ''.join(kept))}@{measured.python}.7"
        assert f"Workaround, {words}" in cli("ask", "--save", old, "--load", "0.11", "--workload", "linen").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--load", "open.txt"), "no exact version"),
        (("--load", "numpy==2.0"), "is no stack"),
        (("--load", "0.11", "--workload", "flux"), "there is no workload 'flux'"),
        (("--load", "0.11", "--load-on", "4"), "give --save-on too"),
        (("--load", "0.11", "--save-on", "many"), "neither a number of devices"),
        (("--load", "0.11", "--results", "."), "holds no measurements.json"),
    ],
)
def test_bad_input_is_named(cli, write, arguments, cause):
    write("open.txt", "torch>=2")
    done = cli("ask", "--save", "0.6", *arguments)
    assert (done.status, cause in done.output) == (2, True), done.output


def test_a_run_of_ones_own_answers_too(cli):
    topologies = ("--save-on", "1x4", "--load-on", "1x4")
    run = cli("run", "--save", "0.11", "--load", "0.11", "--workload", "msgpack", *topologies, "--no-explain")
    answers = ask("0.11", "0.11", (), "--results", str(run.out))
    assert (answers["msgpack"]["answer"], answers["linen"]["answer"]) == ("yes", "unknown")
