"""The sweep. Its bookkeeping is tried on real releases of small packages, whose environments take a moment."""

import contextlib
import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from compat.findings.expected import Expectation
from compat.findings.known import known_findings
from compat.model.errors import UsageError
from compat.model.sweep import read_sweep
from compat.planning.config import ScenarioEntry
from compat.stacks.releases import release_of, release_stack
from compat.workflows.sweep.archive import Archive
from compat.workflows.sweep.members import resolved
from compat.workflows.sweep.ranges import Line, ranges_of
from compat.workflows.sweep.tables import folded
from compat.workflows.sweep.visits import Pair, Visits

PUBLISHED = Path(__file__).parents[2] / "reports/releases.json"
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
    return resolved(((release_stack("python-dateutil", r), r) for r in chosen), tmp_path_factory.mktemp("locks"))


@pytest.fixture
def subject(write):
    return lambda source=NO_WAY_BACK: ScenarioEntry(file=str(write("s.py", source))).runs()[0]


@pytest.fixture
def sweep(tmp_path):
    @contextlib.contextmanager
    def visits(timeout=60, budget=1e9, writer="all", archive="archive"):
        made = Visits(Archive(tmp_path / archive, writer), tmp_path / "envs", 1, budget, timeout, said.append)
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


def test_nothing_is_reused_for_another_subject_or_other_code(sweep, subject, members, monkeypatch):
    for source, code in ((NO_WAY_BACK, ["judge"]), (f"{NO_WAY_BACK}\n#", ["judge"]), (NO_WAY_BACK, ["engine"])):
        monkeypatch.setattr("compat.workflows.sweep.archive.CODE", code)
        with sweep() as visits:
            visits.measure(square(subject(source), members[:1]))
        assert (visits.saves, visits.loads) == (1, 1)


def test_the_archives_of_two_shards_make_one(sweep, subject, members, tmp_path):
    pairs = square(subject(), members[:2])
    for writer, share in (("1", pairs[:1]), ("2", pairs[1:])):
        with sweep(writer=writer, archive=writer) as visits:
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
        assert (visits.outcome(pairs[0]).verdict, bool(visits.faults())) == (verdict, verdict != "pass")


def test_a_release_that_does_not_resolve_is_a_result(sweep, subject, members, tmp_path):
    release = release_of("six", "1.4.1")  # it has no wheel
    [broken] = resolved([(release_stack("six", release), release)], tmp_path)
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


def test_only_neighbours_are_folded(members):
    assert list(folded(members, "aab").values()) == [("2.7.5", "2.8.0"), ("2.8.2", "2.8.2")]
    assert len(folded(members, "aba")) == 3


@pytest.mark.slow
def test_the_command_measures_a_real_boundary(cli, tmp_path):
    done = cli("releases", "orbax-checkpoint>=0.5.20,<=0.5.21", "--no-findings", CKPT_COMPAT_CACHE=str(tmp_path / "c"))
    assert done.status == 0, done.output
    family = read_sweep(done.out / "releases.json").families["orbax-checkpoint"]
    table = next(table for table in family.tables if (table.workload, table.move) == ("linen", "fewer"))
    assert family.answer(table, "0.5.20", "0.5.21").parts == {"weights": "pass", "training": "pass"}
    assert family.answer(table, "0.5.21", "0.5.20").findings == ("loader-0.4",)
    assert "`loader-0.4`" in (done.out / "releases.md").read_text()


@pytest.mark.parametrize("wanted", ["flax", "torch>=99", "torch>>2"])
def test_a_wrong_choice_of_releases_is_refused(cli, wanted):
    assert cli("releases", wanted).status == 2


def test_the_published_sweep_is_whole_and_the_known_findings_agree_with_it():
    sweep, entries = read_sweep(PUBLISHED), known_findings()
    assert PUBLISHED.stat().st_size < 3e6
    for package, family in sweep.families.items():
        assert Version(family.releases[0].version) <= Version({"torch": "2.3.0"}.get(package, "0.4.0"))
        assert not [a for a in family.answers if a.unlisted or "harness-error" in a.parts.values()]
        assert {name for answer in family.answers for name in answer.findings} <= entries.keys()
        for name, found in family.findings.items():
            measured = {" and ".join(map(" ".join, each.responsible.items())) for each in found.boundaries}
            stated = entries[name].first_changed
            assert set(stated.split("; ") if stated else ()) == measured, name
