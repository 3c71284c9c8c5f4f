"""Libraries are read from their files, and are laid on a stack's base without changing it."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from compat.findings.causes import Sighting
from compat.findings.script import example_of
from compat.judge.errors import failure_outcome
from compat.model import libraries as model
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.libraries import Library, libraries, library_named, read_library, watched_packages
from compat.model.results import StackInfo
from compat.planning.plan import make_plan
from compat.planning.request import stacks_of_plan
from compat.planning.selection import Selection
from compat.stacks import catalog, layers, uv
from compat.stacks.catalog import Stack, named_stacks, with_libraries
from compat.stacks.environments import list_environments, prepare, remove_environments
from compat.stacks.layers import Layer
from compat.stacks.references import with_extras
from compat.subjects.scenario import scenario_run
from compat.subjects.subject import Trial

LIBRARY = 'package = "peft"\ntitle = "PEFT"\nframeworks = ["torch"]\nfirst_release = "0.10"\n'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("peft", LIBRARY.replace('"torch"', '"tensorflow"'), "frameworks.1: Input should be 'jax' or 'torch'"),
        ("peft", LIBRARY.replace("0.10", "newest"), "first_release: Invalid version"),
        ("peft", LIBRARY.replace("title", "titel"), "titel: there is no such field"),
        ("peft", LIBRARY + 'beside = ["a b"]', "beside.1.requirement"),
        ("peft", LIBRARY + 'beside = ["a @ https://example.org/a.whl"]', "not from a URL"),
        ("peft", LIBRARY + 'beside = [{ requirement = "a", releases = "0.11" }]', "beside.1.releases"),
        ("peft", LIBRARY.replace('"peft"', '"Peft"'), "write peft"),
        ("lora", LIBRARY, "must be called peft.toml"),
    ],
)
def test_a_mistake_in_a_librarys_file_is_named(write, name, text, message):
    with pytest.raises(UsageError, match=f"{name}.toml: .*{message}"):
        read_library(write(f"{name}.toml", text))


def test_an_unknown_library_names_the_file_to_add():
    with pytest.raises(UsageError, match=r"add matrix/libraries/my-lib\.toml"):
        library_named("My_Lib")


def test_what_a_library_needs_can_depend_on_its_release_and_framework(write):
    more = 'beside = ["a", { requirement = "b<2", releases = "<0.12" }, { requirement = "c", framework = "jax" }]'
    library = read_library(write("peft.toml", LIBRARY + more))
    assert library.needs("torch") == library.needs("torch", "0.12") == ("a",)
    assert library.needs("jax", "0.11.1") == ("a", "b<2", "c")


def test_ask_watches_the_helpers_and_aliases_before_the_unmeasured_packages():
    watched = watched_packages("torch")
    assert (watched["accelerate"].is_measured, watched["pytorch-lightning"].measured_as) == (True, "lightning")
    assert "transformers" not in watched


def layer_of(stack):
    return [library.package for library in Layer(stack, stack.locked_versions).libraries]


def planned_layer(name, **selection):
    stack = named_stacks()[name]
    plan = make_plan([stack], [stack], {name: (stack.framework,)}, Selection(**selection))
    return layer_of(stacks_of_plan(plan)[0])


@pytest.mark.parametrize(
    ("stack", "workload", "expected"),
    [("0.6", "linen", []), ("0.6", "keras", ["keras"]), ("torch2.13", "hf-trainer", ["accelerate", "transformers"])],
)
def test_a_run_gets_the_libraries_of_its_workloads(stack, workload, expected):
    assert planned_layer(stack, workloads=(workload,)) == expected


def test_a_users_scenario_gets_the_companions(write):
    run = scenario_run("own", str(write("own.py", "def save(ctx): ...\ndef load(ctx): ...")), "1x1", "1x1")
    assert planned_layer("0.6", scenarios=(run,)) == layer_of(named_stacks()["0.6"]) == ["equinox", "grain", "keras"]


def test_some_libraries_are_never_laid_on_a_stack():
    stack = with_libraries(named_stacks()["torch2.16"], ["torchtitan", "equinox", "torch", "lightning"])
    assert layer_of(stack) == ["lightning"]
    assert Layer(with_extras(stack, ["six"]), {}).is_empty


@pytest.fixture
def stack(public, monkeypatch, tmp_path):
    """Return a locked stack of made-up packages. Its layers can hold `light`, `ranged` and `misfit`."""
    public.add("orbax_checkpoint", requires=["common"]), public.add("common", version="2.0")
    (public.folder / "simple/orbax_checkpoint").rename(public.folder / "simple/orbax-checkpoint")
    public.add("light", requires=["common", "own"]), public.add("light", version="2.0")
    public.add("misfit", requires=["common>=2"]), public.add("ranged")
    needs = [{"requirement": "own", "releases": "<2"}, {"requirement": "top", "releases": ">=2"}]
    known = {"orbax-checkpoint": libraries()["orbax-checkpoint"]}
    for name, more in {"light": {"is_companion": True}, "misfit": {}, "ranged": {"beside": needs}}.items():
        known[name] = Library(package=name, title=name, frameworks=["jax"], first_release="1", **more)
    for module in (model, layers, uv):
        monkeypatch.setattr(module, "libraries", lambda: known)
    matrix = shutil.copytree(catalog.MATRIX / "stacks", tmp_path / "matrix/stacks").parent
    (matrix / "stacks/0.6.txt").write_text("common==1.0\norbax-checkpoint==1.0\n")
    monkeypatch.setattr(catalog, "MATRIX", matrix)
    companions = ("light==1.0", "own==1.0")
    return Stack(label="0.6", pins=("orbax-checkpoint",), lock_name="0.6", companions=companions)


BASE = {"common": "1.0", "orbax-checkpoint": "1.0"}


def test_a_layer_holds_only_what_its_base_lacks_in_the_locked_versions(stack, public, tmp_path):
    base = prepare(with_libraries(stack, ()), print)
    (base.interpreter.parent / "tool").write_text("")
    layer = prepare(stack, print)
    assert (base.packages, layer.packages) == (BASE, BASE | {"light": "1.0", "own": "1.0"})
    assert {path.stem for path in layer.interpreter.parents[1].glob("lib/*/*/[!_]*.py")} == {"light", "own"}
    assert (layer.interpreter.parent / "tool").exists()

    public.asked.clear()
    assert (prepare(stack, print).interpreter, public.asked) == (layer.interpreter, [])
    moved = layer.interpreter.parents[2].rename(tmp_path / "moved") / layer.interpreter.parents[1].name / "bin/python"
    code = "import common, light, json, sys; print(json.dumps(sys.executable))"
    assert json.loads(subprocess.check_output([moved, "-c", code])) == str(moved)


@pytest.mark.parametrize("lock_name", ["0.6", None])
def test_only_a_library_that_says_so_is_built_from_source(stack, public, lock_name):
    for name in ("built", "unbuilt"):
        public.add_source(name)
        fields = {"frameworks": ["jax"], "first_release": "1", "is_source_only": name == "built"}
        model.libraries()[name] = Library(package=name, title=name, **fields)
    said, stack = [], revise(stack, pins=(*stack.pins, "common==1.0"), lock_name=lock_name)
    assert prepare(with_libraries(stack, ["built", "unbuilt"]), said.append).packages == BASE | {"built": "1.0"}
    assert any("unbuilt is left out" in line for line in said)


def test_a_library_that_another_imports_unasked_is_preloaded_with_it():
    assert model.modules_imported_by(["accelerate.utils"], ["accelerate", "deepspeed", "numpy"]) == ["deepspeed"]
    assert model.modules_imported_by(["accelerate"], ["accelerate"]) == []
    assert model.modules_imported_by(["lightning"], ["accelerate", "deepspeed"]) == []


@pytest.mark.parametrize("lock_name", ["0.6", None])
def test_a_library_that_no_lock_names_is_resolved_and_cannot_move_the_base(stack, lock_name):
    said, stack = [], revise(stack, pins=(*stack.pins, "common==1.0"), lock_name=lock_name)
    environment = prepare(with_libraries(stack, ["misfit", "ranged"]), said.append)
    assert environment.packages == BASE | {"ranged": "1.0", "own": "1.0"}
    assert "ranged==1.0" in environment.stack.companions
    assert any("misfit is left out" in line and "common" in line for line in said)


def test_a_companion_that_the_lock_lacks_is_left_out_without_asking_an_index(stack, public):
    prepare(with_libraries(stack, ()), print)
    public.asked.clear()
    said = []
    assert prepare(revise(stack, companions=("own==1.0",)), said.append).packages == BASE
    assert (said, public.asked) == (["0.6: light is left out, since no release of it fits this stack"], [])


@pytest.mark.parametrize(("module", "is_installed"), [("transformers", True), ("torch", False)])
def test_a_findings_command_installs_the_companions_that_its_scenario_imports(write, module, is_installed):
    source = f"import {module}\ndef save(directory): ...\ndef load(directory): ..."
    trial = Trial(scenario_run("own", str(write("own.py", source)), "1x1", "1x1"), "torch2.13", "torch2.13")
    sighting = Sighting(trial, failure_outcome("load-error", "KeyError: 'a'").symptoms[0])
    example = example_of(sighting, named_stacks(), {"torch2.13": StackInfo(python="3.11")})
    assert ["--with=transformers==" in command for command in example.commands] == [is_installed] * 2


def test_an_interrupted_layer_is_built_again_and_only_once(stack, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(uv, "install_exactly", lambda *_: 1 / 0)
        prepare(stack, print)
    assert len(list(list_environments())) == len(named_stacks()) + 1
    said = []
    with ThreadPoolExecutor(3) as threads:
        assert all("light" in each.packages for each in threads.map(prepare, [stack] * 3, [said.append] * 3))
    assert [line.partition(":")[0] for line in said] == ["Adding light to 0.6"]


def test_layers_go_with_their_base(stack):
    layer = prepare(stack, print).interpreter.parents[1]
    base = layer.with_name(layer.name.partition("+")[0])
    (layer / "stale").touch()
    (base / "bin/python").unlink()
    assert "light" in prepare(stack, print).packages
    assert not (layer / "stale").exists()
    assert list(remove_environments([layer.name])) == [layer.name]
    prepare(stack, print)
    assert list(remove_environments([base.name])) == [layer.name, base.name]
    prepare(stack, print)
    assert list(remove_environments(["0.6"])) == [layer.name, base.name]
