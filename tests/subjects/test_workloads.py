"""A workload is one folder, and a mistake in it is named with its file. No test here builds a stack."""

import json

import pytest

from compat.model.errors import UsageError
from compat.model.files import MATRIX
from compat.planning.plan import make_plan, read_plan
from compat.planning.selection import Selection
from compat.stacks.catalog import named_stacks
from compat.subjects.scenario_source import import_path
from compat.subjects.setups import TrainingSubject
from compat.subjects.workloads import catalog, read_catalog

MINIMAL = 'title = "A title"\nlibraries = ["torch"]\n[trainer]\nfamilies = ["torch-torch"]\n'
SHARING = 'title = "Another"\nlibraries = ["lightning"]\nshared_trainer = "my-job"\n'


@pytest.fixture
def read(write, tmp_path):
    """Return a function that reads a folder `my-job` with this text, and any further files."""

    def read_folders(text, others=None):
        for name, content in {"my-job/workload.toml": text, "my-job/my_job_trainer.py": "", **(others or {})}.items():
            write(f"workloads/{name}", content)
        return read_catalog(tmp_path / "workloads")

    return read_folders


def plan_of(**selection):
    stack = named_stacks()["torch2.13"]
    return make_plan([stack], [stack], {stack.label: ("torch",)}, Selection(**selection))


def test_a_short_file_and_a_trainer_make_a_workload(read):
    found = read(MINIMAL)
    assert found.trainers["my-job"].file == "workloads/my-job/my_job_trainer.py"
    assert [setup.id for setup in found.workload_setups("torch-torch")] == [
        "my-job-same",
        "my-job-fewer",
        "my-job-more",
    ]
    assert not list(found.workload_setups("jax-jax"))


def test_a_folder_can_share_a_trainer_and_one_without_an_order_comes_last(read):
    found = read(MINIMAL, {"z/workload.toml": f"order = 1\n{SHARING}", "a/workload.toml": SHARING})
    assert [(name, each.trainer) for name, each in found.workloads.items()] == [
        ("z", "my-job"),
        ("a", "my-job"),
        ("my-job", "my-job"),
    ]


def test_a_loader_has_a_trainer_but_is_no_workload(read):
    found = read(MINIMAL + "is_loader = true")
    assert (list(found.trainers), found.workloads) == (["my-job"], {})


def test_scenarios_and_faults_take_what_they_leave_out_from_their_folder(read):
    more = (
        '[scenarios.s]\nfile = "s.py"\nlibraries = ["keras"]\n[faults.f]\ntitle = "t"\nfile = "s.py"\nunsafe = ["kill"]'
    )
    found = read(MINIMAL + more, {"my-job/s.py": ""})
    assert (found.scenarios["s"].families, found.scenarios["s"].libraries) == (("torch-torch",), ("torch", "keras"))
    assert (found.faults["f"].workload, found.faults["f"].frameworks) == ("my-job", ("torch",))
    assert (found.faults["f-sealed"].faults, found.faults["f-sealed"].parameters) == (("kill",), {"sealed": True})


@pytest.mark.parametrize(
    ("text", "others", "error"),
    [
        (MINIMAL.replace("torch-torch", "torch"), {}, "my-job/workload.toml: trainer.families.1: .*'torch-torch'"),
        (MINIMAL.replace('["torch"]', '["new"]'), {}, "workload.toml: libraries.1: .*add matrix/libraries/new.toml"),
        (MINIMAL.partition("[trainer]")[0], {}, "workload.toml: .*give either a .trainer. table"),
        (MINIMAL + 'file = "gone.py"', {}, "workload.toml: there is no file gone.py"),
        (MINIMAL + "misspelt = 1", {}, "workload.toml: trainer.misspelt"),
        (MINIMAL + 'hazards.a = { set = {}, unless = ["b"] }', {}, "workload.toml: .*'b', which is no hazard"),
        (f'hazards = ["tied"]\n{MINIMAL}', {}, "workload.toml: the trainer my-job has no hazard 'tied'"),
        (f'parts = ["training"]\n{MINIMAL}', {}, "workload.toml: .*`parts` must be the first"),
        (MINIMAL, {"b/workload.toml": SHARING.replace("my-job", "x")}, "b/workload.toml: there is no trainer 'x'"),
        (MINIMAL, {"b/b.py": ""}, "cannot read .*b/workload.toml"),
        (MINIMAL, {"my-job/keras.py": ""}, "keras.py has the same name as the library keras"),
        (MINIMAL, {"z/workload.toml": SHARING, "z/my_job_trainer.py": ""}, "z/my_job_trainer.py has the same name"),
        (
            MINIMAL,
            {"z/workload.toml": MINIMAL + 'name = "my-job"\nfile = "z.py"', "z/z.py": ""},
            "z/workload.toml: another workload already uses the name 'my-job'",
        ),
    ],
)
def test_a_mistake_is_refused_with_the_name_of_its_file(read, text, others, error):
    with pytest.raises(UsageError, match=error):
        read(text, others)


def test_every_shipped_file_can_be_called_as_its_folder_says():
    """Making a history checks the arguments against the signatures of `save` and `load`."""
    shipped = catalog()
    for family in shipped.moves:
        for setup in shipped.workload_setups(family):
            assert all(part.history("a", "b").steps for part in TrainingSubject(setup).parts().values())
    assert all(entry.runs(name) for name, entry in shipped.scenarios.items())
    assert all(entry.run(name, entry.on, entry.on) for name, entry in shipped.faults.items())


def test_a_folder_that_is_named_as_a_library_cannot_hide_it():
    assert MATRIX / "workloads" not in import_path(MATRIX / catalog().trainers["keras"].file)


def test_a_plan_needs_only_the_libraries_of_what_it_runs():
    assert plan_of(workloads=["hf-trainer"]).libraries == {"transformers", "accelerate", "safetensors"}
    assert plan_of(hazards=["accelerate:stateful"], examples=1).libraries == {"accelerate", "torchdata"}
    assert plan_of(workloads=["lightning"], faults=["kill"]).libraries == {"lightning"}


def test_a_plan_of_faults_finds_files_that_have_moved_since_it_was_made(write):
    plan = plan_of(workloads=["dcp"], faults=["kill"])
    stored = plan.model_dump(mode="json")
    for search in stored["searches"]:
        search["run"] |= {"file": "faults/torch_steps.py", "digest": "0" * 12}
    assert read_plan(write("plan.json", json.dumps(stored))).searches == plan.searches
