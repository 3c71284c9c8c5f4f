"""`ask` names the packages in a user's files that bear on checkpoints and that no measurement covers."""

import json
import sys

import pytest

from compat.model.files import PUBLISHED
from compat.model.measurements import read_measurements
from tests.published import asked


def requirements(version):
    return f"torch==2.13.0\nPEFT[quality] == {version} \\\n  --hash=sha256:00\n"


def uv_lock(version, as_extra=False):
    source = 'source = { registry = "https://index.example/simple" }'
    needs = 'dependencies = [{ name = "torch" }, { name = "peft" }]'
    if as_extra:
        needs = 'dependencies = [{ name = "torch" }]\n[package.optional-dependencies]\nlora = [{ name = "peft" }]'
    return (
        'version = 1\nrequires-python = ">=3.11"\n'
        f'[[package]]\nname = "peft"\nversion = "{version}"\n{source}\n'
        f'[[package]]\nname = "torch"\nversion = "2.13.0"\n{source}\n'
        f'[[package]]\nname = "job"\nversion = "1"\nsource = {{ virtual = "." }}\n{needs}\n'
    )


def tables(name, version):
    return f'[[{name}]]\nname = "torch"\nversion = "2.13.0"\n[[{name}]]\nname = "peft"\nversion = "{version}"\n'


PROJECT = '[project]\nname = "job"\nversion = "1"\ndependencies = ["torch==2.13.0"'
FILES = [
    ("requirements.txt", requirements),
    ("uv.lock", uv_lock),
    ("uv.lock", lambda version: uv_lock(version, as_extra=True)),
    ("pylock.toml", lambda version: 'lock-version = "1.0"\ncreated-by = "uv"\n' + tables("packages", version)),
    ("poetry.lock", lambda version: tables("package", version) + '[metadata]\npython-versions = ">=3.11"\n'),
    ("pyproject.toml", lambda version: f'{PROJECT}, "peft=={version}"]'),
    ("pyproject.toml", lambda version: f'{PROJECT}]\n[dependency-groups]\nlora = ["peft=={version}"]'),
    ("environment.yml", lambda version: f"dependencies:\n- pytorch==2.13.0\n- conda-forge::peft={version}=pyh_0"),
    ("environment.yml", lambda version: f"dependencies:\n- pytorch==2.13.0\n- pip:\n  - peft=={version}"),
    ("conda.txt", lambda version: f"pytorch=2.13.0=cpu_0\npeft={version}=pyh_0"),
]


def outcome_of(save, load, *more):
    done = asked(save, load, "--workload", "torch-save", "--json", *more)
    data = json.loads(done.text)
    return done.status, data["workloads"]["torch-save"]["answer"], data["unmeasured"]


@pytest.mark.parametrize(("name", "text"), FILES)
def test_it_is_named_in_each_kind_of_file_and_only_an_update_that_moves_it_fails(write, name, text):
    old, same, new = (write(f"{n}/{name}", text(each)) for n, each in enumerate(("0.17.1", "0.17.1", "0.18.0")))
    entry = {"save": "0.17.1", "load": "0.17.1", "changed": [], "affected": False}
    assert outcome_of(old, same) == (0, "yes", {"peft": entry})
    moved = entry | {"load": "0.18.0", "changed": ["peft"], "affected": True}
    assert outcome_of(old, new) == (1, "unknown", {"peft": moved})


def test_it_is_named_in_an_interpreter(write):
    for name, version in (("torch", "2.13.0"), ("DeepSpeed", "9.0.0")):
        write(f"site/{name}-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
    site = write("site/empty", "").parent
    python = write("env/bin/python", f'#!/bin/sh\nPYTHONPATH="{site}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    assert outcome_of(python, python)[:2] == (0, "yes")
    entry = {"save": "9.0.0", "load": "9.0.0", "changed": [], "affected": True}
    assert outcome_of(python, python, "--save-on", "8", "--load-on", "4") == (1, "unknown", {"deepspeed": entry})


def test_an_add_on_whose_release_was_swept_gets_the_answer_of_its_own_workload(write):
    pins = write("pins.txt", "torch==2.13.0\ndeepspeed==0.20.4")
    done = asked(pins, pins, "--workload", "torch-save", "--json", "--save-on", "8", "--load-on", "4")
    words = {name: each["answer"] for name, each in json.loads(done.text)["workloads"].items()}
    assert (done.status, words) == (1, {"torch-save": "yes", "deepspeed": "no"})


@pytest.mark.parametrize(
    ("before", "after", "package", "changed"),
    [
        ("peft==9.0.0\ntransformers==4.44.2", "peft==9.0.0\ntransformers==4.49.0", "peft", ["transformers"]),
        ("", "torchao==0.9.0", "torchao", ["torchao"]),
        ("trl>=0.9", "trl>=0.9", "trl", ["trl"]),
        ("megatron_core==0.9.0\nrich==13.0", "megatron_core==0.9.0\nrich==14.0", "megatron-core", []),
        ("accelerate==1.14.0", "accelerate==9.0.0", "accelerate", ["accelerate"]),
        ("pytorch-lightning==2.4.0", "pytorch-lightning==2.6.5", "pytorch-lightning", ["pytorch-lightning"]),
        ("peft @ git+https://git.example/p@a1", "peft @ git+https://git.example/p@a1", "peft", []),
        ("git+https://git.example/peft.git@a1", "-e git+https://git.example/p@b2#egg=peft", "peft", ["peft"]),
    ],
)
def test_what_counts_as_a_change(write, before, after, package, changed):
    old, new = (write(f"{n}.txt", f"torch==2.13.0\n{lines}") for n, lines in enumerate((before, after)))
    status, _, unmeasured = outcome_of(old, new)
    assert (status, {name: each["changed"] for name, each in unmeasured.items()}) == (bool(changed), {package: changed})


def test_an_update_of_the_framework_under_it_names_it_and_no_password(write):
    haiku = "dm-haiku @ git+https://ada:hunter2@git.example/haiku@a1"
    old, new = (write(f"{each}.txt", f"orbax-checkpoint=={each}\n{haiku}") for each in ("0.11.40", "0.12.13"))
    done = asked(old, new, "--workload", "linen")
    assert done.status == 1
    assert "What this change does to dm-haiku was not measured." in done.text
    assert "orbax-checkpoint goes from 0.11.40 to 0.12.13" in done.text
    assert "hunter2" not in done.text + asked(old, new, "--json").text


def test_another_system_and_the_measured_stacks_name_nothing(write):
    stacks = read_measurements(PUBLISHED).run.stacks
    lines = {name: "\n".join(map("==".join, stacks[name].packages.items())) for name in ("torch2.13", "torch2.16")}
    old, new = (write(f"{name}.txt", f'{text}\npeft==0.1 ; os_name == "nt"') for name, text in lines.items())
    assert outcome_of(old, new) == (0, "yes", {})


@pytest.mark.parametrize(
    ("after", "gap"),
    [("lightning==2.5.99", "lightning 2.5.99 was not measured"), ("lightning>=2", "one exact release of lightning")],
)
def test_an_update_of_a_workloads_library_to_an_unmeasured_release_is_not_outweighed(write, after, gap):
    old, new = (write(f"{n}.txt", f"torch==2.13.0\n{each}") for n, each in enumerate(("lightning==2.4.0", after)))
    done = asked(old, new)
    assert (done.status, gap in done.text, asked(old, old).status) == (1, True, 0)
