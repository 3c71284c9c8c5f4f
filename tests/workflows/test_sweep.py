"""The sweep is tried on real releases of small packages, whose environments take only a moment to build."""

import contextlib
import shutil

import pytest

from compat.findings.expectations import Expectation
from compat.model.errors import UsageError
from compat.model.files import MATRIX, id_of
from compat.model.libraries import libraries
from compat.model.measurements import axis_name, read_measurements, spans_from, starts_of_ranges
from compat.model.setup import PARTS
from compat.planning.config import ScenarioEntry
from compat.stacks.releases import release_of, release_stack
from compat.stacks.rotation import RotatingEnvironment
from compat.subjects.stored import stored_cases
from compat.subjects.workloads import catalog
from compat.workflows.sweep import archive
from compat.workflows.sweep.archive import Archive, code_key, resolve_members
from compat.workflows.sweep.axes import chosen_axes
from compat.workflows.sweep.classes import Classes
from compat.workflows.sweep.flow import _Waiting
from compat.workflows.sweep.ranges import Line, ranges_of
from compat.workflows.sweep.visits import Pair, Visits

# The dateutil releases came with six 1.11, 1.12 and 1.16.
DATEUTIL = ("2.7.5", "2.8.0", "2.8.2")
NO_WAY_BACK = """
import six
def save(directory):
    (directory / "by").write_text(six.__version__)
    return True
def load(directory):
    if (directory / "by").read_text() > six.__version__:
        raise OSError("it is too new for this one")
    return hasattr(six, "ensure_str")
"""


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    chosen = [release_of("python-dateutil", version) for version in DATEUTIL]
    return resolve_members(((release_stack("python-dateutil", r), r) for r in chosen), tmp_path_factory.mktemp("locks"))


@pytest.fixture
def subject(write):
    return lambda source=NO_WAY_BACK, name="s.py": ScenarioEntry(file=str(write(name, source))).runs()[0]


@pytest.fixture
def sweep(tmp_path):
    @contextlib.contextmanager
    def visits(timeout=60, writer="all", folder="archive"):
        environment = RotatingEnvironment(tmp_path / "lane", tmp_path / "shared")
        made = Visits(Archive(tmp_path / folder, writer), environment, timeout, said.append)
        with contextlib.ExitStack() as ending:
            ending.callback(environment.clear)
            ending.callback(made.leave)
            yield made

    said = visits.said = []
    return visits


def square(subject, members):
    return [Pair(subject, saver, loader) for saver in members for loader in members]


def test_each_release_loads_all_in_two_visits_and_a_new_one_costs_its_row_and_column(sweep, subject, members, tmp_path):
    pairs = square(subject(), members)
    with sweep() as visits:
        visits.measure(pairs)
    verdicts = [visits.outcome(pair).verdict for pair in pairs]
    assert verdicts == ["corrupt", "pass", "pass", "load-error", "pass", "pass", "load-error", "load-error", "pass"]
    assert (visits.saves, visits.loads, len(sweep.said)) == (3, 9, 5)
    assert not (tmp_path / "lane").exists()

    with sweep() as visits:
        visits.measure(pairs)
    assert (visits.saves, visits.loads) == (0, 0)

    shutil.rmtree(visits.archive.folder / "python_dateutil_2.8.2")
    with sweep() as visits:
        visits.measure(pairs)
    assert (visits.saves, visits.loads, [visits.outcome(pair).verdict for pair in pairs]) == (1, 5, verdicts)


def test_an_outcome_is_reused_until_the_code_or_the_judging_changes(sweep, subject, members, monkeypatch):
    for name, source, judging, expected in (
        ("s.py", NO_WAY_BACK, 1, (1, 1, "corrupt")),
        ("moved/renamed.py", f'"""This is a docstring."""{NO_WAY_BACK}# This is a comment.', 1, (0, 0, "corrupt")),
        ("s.py", NO_WAY_BACK.replace('hasattr(six, "ensure_str")', "True"), 1, (1, 1, "pass")),
        ("s.py", NO_WAY_BACK, 2, (1, 1, "corrupt")),
    ):
        monkeypatch.setattr("compat.workflows.sweep.archive.JUDGING_VERSION", judging)
        with sweep() as visits:
            visits.measure(pairs := square(subject(source, name), members[:1]))
        assert (visits.saves, visits.loads, visits.outcome(pairs[0]).verdict) == expected


def test_after_a_rename_a_new_load_gets_a_pickle_with_the_new_name(sweep, subject, members):
    source = """
import pickle
class State: pass
def save(directory):
    (directory / "state").write_bytes(pickle.dumps(State))
    return True
def load(directory):
    return pickle.loads((directory / "state").read_bytes()) is State
"""
    for name, loader in (("before.py", members[0]), ("after.py", members[1])):
        with sweep() as visits:
            visits.measure([pair := Pair(subject(source, name), members[0], loader)])
        assert visits.outcome(pair).verdict == "pass"
    assert len(list(visits.archive.folder.rglob("kept.json"))) == 1


TRAINER = {
    "trainer.py": "import model\nfrom steps import step\ndef save(directory):\n    return step(model.build())",
    "model.py": "def build():\n    return 1",
    "steps.py": "def step(state):\n    return state + 1",
}


def test_the_key_of_a_trainer_survives_comments_docstrings_and_new_file_names():
    moved = {
        "main.py": 'from a import step\nimport z\ndef save(directory):\n  """Save."""\n  return step( z.build() ) #',
        "a.py": '"""Take a step."""\n' + TRAINER["steps.py"],
        "z.py": TRAINER["model.py"],
    }
    assert code_key(moved) == code_key(TRAINER)


@pytest.mark.parametrize(
    "changed",
    [
        {"trainer.py": TRAINER["trainer.py"].replace("step(model.build())", "model.build()")},
        {"steps.py": TRAINER["steps.py"].replace("+ 1", "+ 2")},
        {"model.py": TRAINER["steps.py"], "steps.py": TRAINER["model.py"]},
    ],
)
def test_the_key_of_a_trainer_changes_with_the_code_of_any_of_its_files(changed):
    assert code_key(TRAINER | changed) != code_key(TRAINER)


def test_the_keys_of_the_swept_subjects_differ_and_hold_no_path(monkeypatch):
    hashed = []
    monkeypatch.setattr(archive, "id_of", lambda text: hashed.append(text) or id_of(text))
    subjects = list(
        dict.fromkeys(s for axis in chosen_axes([]) for s in (*axis.subjects("same", "more"), *axis.models))
    )
    subjects += list(stored_cases().values())[:3]
    keys = {tuple(archive._step_key.__wrapped__(each, action) for action in ("save", "load")) for each in subjects}
    assert len(keys) == len(subjects) > 3
    assert not [text for text in hashed if str(MATRIX) in text]


def test_the_archives_of_two_shards_make_one(sweep, subject, members, tmp_path):
    pairs = square(subject(), members[:2])
    for writer, share in (("1", pairs[:1]), ("2", pairs[1:])):
        with sweep(writer=writer, folder=writer) as visits:
            visits.measure(share)
        shutil.copytree(tmp_path / writer, tmp_path / "archive", dirs_exist_ok=True)
    with sweep() as visits:
        visits.measure(pairs)
    assert (visits.loads, visits.outcome(pairs[2]).verdict) == (0, "load-error")
    with pytest.raises(UsageError, match="raise --disk"):
        visits.archive.keep_within(100)


def test_a_step_that_outlasts_the_timeout_is_not_held_against_the_release(sweep, subject, members):
    slow = subject("import time\nsave = load = lambda _: time.sleep(0.5) or 1")
    for timeout, verdict in ((0.1, "harness-error"), (60, "pass")):
        with sweep(timeout) as visits:
            visits.measure(pairs := square(slow, members[:1]))
        assert (visits.outcome(pairs[0]).verdict, bool(visits.harness_errors())) == (verdict, verdict != "pass")


def test_a_release_that_does_not_resolve_is_a_result(sweep, subject, members, tmp_path):
    release = release_of("six", "1.4.1")  # it has no wheel
    [broken] = resolve_members([(release_stack("six", release), release)], tmp_path)
    with sweep() as visits:
        visits.measure(unsaved := square(subject("save = load = lambda _: 1 / 0"), [broken, members[2]]))
    assert [visits.outcome(pair).verdict for pair in unsaved] == [*["broken-stack"] * 3, "save-error"]


def test_a_findings_range_names_the_companion_that_is_responsible(sweep, subject, members, tmp_path):
    entry = Expectation(id="f", title="t", reason="r", verdict="corrupt", symptom="wrong value", needs="scenario:s")
    line = Line(entry, subject(), "both")
    with sweep() as visits:
        found = ranges_of("python-dateutil", [line], members, visits, tmp_path / "locks")["f"]
    [series], [boundary] = found.series, found.boundaries
    assert series.shows == (("2.7.5", "2.7.5"),)
    assert (boundary.after, boundary.comes, boundary.responsible) == ("2.8.0", False, {"six": "1.12.0"})


def test_an_axis_of_another_framework_goes_before_a_second_torch():
    waiting = _Waiting(chosen_axes(["torch", "peft", "flax"]))
    with waiting.take() as first, waiting.take() as second, waiting.take() as third:
        assert [each.name for each in (first, second, third)] == ["torch", "flax", "peft"]


def test_only_neighbours_are_folded():
    assert spans_from(starts_of_ranges("aab"), DATEUTIL) == [("2.7.5", "2.8.0"), ("2.8.2", "2.8.2")]
    assert starts_of_ranges("aba") == (0, 1, 2)


def test_every_library_that_a_workload_rests_on_is_an_axis_on_each_of_its_frameworks():
    axes = {axis.name: axis for axis in chosen_axes([])}
    for framework in ("jax", "torch"):
        for name in catalog().workloads_between(framework, framework):
            for library in catalog().workloads[name].rests_on(framework):
                assert name in axes[axis_name(library, framework)].workloads
    assert axes["accelerate"].workloads == ["hf-trainer", "peft", "save-state"]
    assert [axis.name for axis in chosen_axes(["Keras<3.5"])] == ["keras", "keras on torch"]
    assert "mixtral.MixtralForCausalLM" in {each.setup.model for each in axes["transformers"].models}


def test_releases_share_a_class_if_they_write_the_same_and_their_runs_go_alike(sweep, subject, members):
    def firsts(written, returned):
        save = f"    (directory / 'a.json').write_text(json.dumps({written}))\n    return {returned}"
        run = subject(f"import json, six\ndef save(directory):\n{save}\ndef load(directory):\n    return 1")
        with sweep() as visits:
            visits.measure(Pair(run, member, member) for member in members)
        classes = Classes(run, visits.archive)
        for member in members:
            classes.add(member)
        return [members.index(classes.first_of[member]) for member in members]

    is_new = "hasattr(six, 'ensure_str')"
    assert firsts("{'by': six.__version__}", "1") == [0, 0, 0]
    assert firsts(f"{{'is_new': {is_new}}}", "1") == firsts("{}", is_new) == [0, 1, 1]


def test_a_release_keeps_its_bytecode_and_says_what_it_requires(sweep, subject, members, tmp_path, monkeypatch):
    monkeypatch.setitem(libraries(), "six", libraries()["optax"])
    run = subject(
        "import six\ndef save(directory):\n    return six.add_move.__code__.co_filename == six.__file__\nload = save"
    )
    counts = []
    for folder in ("first", "second"):
        with sweep(folder=folder) as visits:
            visits.measure([pair := Pair(run, members[0], members[0])])
        counts.append({file: file.stat().st_mtime_ns for file in (tmp_path / "shared/bytecode").iterdir()})
        assert visits.outcome(pair).verdict == "pass"
    assert counts[0] == counts[1] != {}
    assert visits.archive.requirements(members[0]) == {"six": ">=1.5"}


@pytest.mark.slow
def test_the_command_measures_a_real_boundary(cli, tmp_path):
    done = cli("releases", "orbax-checkpoint>=0.5.20,<=0.5.21", "--no-findings", CKPT_COMPAT_CACHE=str(tmp_path / "c"))
    assert done.status == 0, done.output
    batch = read_measurements(done.out).sweeps["orbax-checkpoint"]
    same, fewer, more = batch.tables_of("linen")
    assert same.at(0, 1).parts == fewer.at(1, 1).parts == more.at(0, 0).parts == dict.fromkeys(PARTS, "pass")
    assert (same.at(1, 0).findings, fewer.at(0, 1)) == (("loader-0.4",), None)
    assert "`loader-0.4`" in (done.out / "releases.md").read_text()


@pytest.mark.parametrize("wanted", ["grain", "torch>=99", "torch>>2"])
def test_a_wrong_choice_of_releases_is_refused(cli, wanted):
    assert cli("releases", wanted).status == 2
