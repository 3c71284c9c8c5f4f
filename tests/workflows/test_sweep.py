"""The sweep is tried on real releases of small packages, whose environments take only a moment to build."""

import contextlib
import datetime
import shutil
from types import SimpleNamespace

import pytest
from packaging.version import Version

from compat.findings.expectations import Expectation
from compat.model.errors import UsageError
from compat.model.files import MATRIX, id_of, revise
from compat.model.libraries import libraries
from compat.model.measurements import read_measurements, spans_from, starts_of_ranges
from compat.model.setup import PARTS
from compat.model.verdicts import Outcome, Symptom
from compat.planning.config import ScenarioEntry
from compat.report.folder import RunFolder
from compat.stacks.catalog import Stack
from compat.stacks.releases import Release, release_of, release_stack
from compat.stacks.uv import Resolution
from compat.subjects.stored import stored_cases
from compat.subjects.workloads import catalog
from compat.workflows.sweep import archive
from compat.workflows.sweep.archive import Archive, Member, code_key, resolve_members
from compat.workflows.sweep.flow import Sweeper, chosen_releases, swept_subjects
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
    def visits(timeout=60, budget=1e9, writer="all", folder="archive"):
        made = Visits(Archive(tmp_path / folder, writer), tmp_path / "envs", 1, budget, timeout, said.append)
        with contextlib.closing(made):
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
    assert list((tmp_path / "envs").iterdir()) == []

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
    subjects = [each for name in chosen_releases([]) for each in swept_subjects(libraries()[name])]
    assert {each.last for each in subjects} == {"training"}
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
    with pytest.raises(UsageError, match="raise --disk"), sweep(budget=100) as visits:
        visits.measure(square(subject(), members))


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


def test_a_findings_range_names_the_companion_that_is_responsible(sweep, subject, members):
    entry = Expectation(id="f", title="t", reason="r", verdict="corrupt", symptom="wrong value", needs="scenario:s")
    line = Line(entry, subject(), "both")
    with sweep() as visits:
        visits.measure(map(line.pair, members))
        found = ranges_of("python-dateutil", [line], members, visits, visits.folder / "locks")["f"]
    [series], [boundary] = found.series, found.boundaries
    assert series.shows == (("2.7.5", "2.7.5"),)
    assert (boundary.after, boundary.comes, boundary.responsible) == ("2.8.0", False, {"six": "1.12.0"})


def test_only_neighbours_are_folded():
    assert spans_from(starts_of_ranges("aab"), DATEUTIL) == [("2.7.5", "2.8.0"), ("2.8.2", "2.8.2")]
    assert starts_of_ranges("aba") == (0, 1, 2)


def test_any_library_with_a_swept_workload_gives_a_batch(monkeypatch, tmp_path):
    monkeypatch.setitem(catalog().workloads, "lightning", revise(catalog().workloads["lightning"], swept=True))
    assert list(chosen_releases(["Lightning<2.6"])) == ["lightning"]
    members = [
        Member(
            Stack(label=f"lightning=={each}", python="3.11"),
            Resolution(packages, 0),
            Release(Version(each), datetime.date(2025, 1, 1), yanked=False),
        )
        for each in ("2.3.0", "2.4.0", "2.5.0")
        for packages in [{"lightning": each, "torch": "2.4.1", "tqdm": "4.0"}]
    ]
    failure = Outcome("load-error", "too new", (Symptom("load-error", "OSError: too new", "too new"),))
    visits = SimpleNamespace(
        measure=list, close=list, harness_errors=list, saves=0, loads=0,
        outcome=lambda pair: failure if pair.saver is members[2] is not pair.loader else Outcome("pass"),
    )  # fmt: skip
    result = Sweeper(tmp_path, 1e9, (1, 1), True, 60, print)._sweep(libraries()["lightning"], members, visits)
    same, fewer = result.batch.tables
    assert (same.move, fewer.move, same.rows, same.columns) == ("same", "fewer", (0, 2), (0, 2))
    assert (same.at(2, 0).parts, same.at(0, 2).parts["training"]) == (dict.fromkeys(PARTS[:2], "load-error"), "pass")
    assert result.batch.stacks["lightning==2.5.0"].packages == {"lightning": "2.5.0", "torch": "2.4.1"}
    assert len(result.unlisted) == 1
    RunFolder(tmp_path).publish_sweep(result.batch)
    assert "| **2.5.0** | 1 | ✓ |" in (tmp_path / "releases.md").read_text()


@pytest.mark.slow
def test_the_command_measures_a_real_boundary(cli, tmp_path):
    done = cli("releases", "orbax-checkpoint>=0.5.20,<=0.5.21", "--no-findings", CKPT_COMPAT_CACHE=str(tmp_path / "c"))
    assert done.status == 0, done.output
    batch = read_measurements(done.out).sweeps["orbax-checkpoint"]
    table = next(table for table in batch.tables if (table.workload, table.move) == ("linen", "fewer"))
    assert table.at(0, 1).parts == {"weights": "pass", "training": "pass"}
    assert table.at(1, 0).findings == ("loader-0.4",)
    assert "`loader-0.4`" in (done.out / "releases.md").read_text()


@pytest.mark.parametrize("wanted", ["flax", "torch>=99", "torch>>2"])
def test_a_wrong_choice_of_releases_is_refused(cli, wanted):
    assert cli("releases", wanted).status == 2
