"""The search of pairs covers every allowed pair, and a failure in a row hides none. Made-up outcomes stand in here."""

import itertools

import pytest

from compat.findings.clusters import ExpectedFindings, cluster_sightings, sightings_in
from compat.findings.expectations import Expectation
from compat.model.results import StackInfo
from compat.model.setup import Setup
from compat.model.topology import devices
from compat.model.verdicts import Outcome, Symptom
from compat.planning.plan import make_plan, read_plan
from compat.planning.selection import Selection
from compat.stacks.catalog import named_stacks, pinned_stacks
from compat.subjects.pairs import FEWER, MORE, PairSearch
from compat.subjects.setup_generation import generate_setups
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Trial
from compat.subjects.trees import generate
from compat.subjects.trees.generate import paired_cases
from compat.subjects.trees.hazards import FAMILIES
from compat.subjects.trees.subject import TreeSubject
from compat.subjects.workloads import catalog

CELL = "torch2.16", "torch2.16"
PASS, UNSUPPORTED = Outcome("pass"), Outcome("unsupported")


def error(text):
    return Outcome("load-error", text, (Symptom("load-error", f"load-error: {text}", text),))


def wrong(*paths):
    symptoms = (Symptom("corrupt", "corrupt: wrong value", path, tuple(path.split("/"))) for path in paths)
    return Outcome("corrupt", "", tuple(symptoms))


def first_of(causes):
    """Return a library in which the first cause whose hazards a row has decides its outcome."""
    return lambda row: next((outcome for names, outcome in causes.items() if set(names.split()) <= row), PASS)


def searched(trainer, outcome_of, seed=0, **options):
    search, outcomes = PairSearch(trainer=trainer, cells=(CELL,), **options), {}
    for rows in search.rounds(outcomes, seed):
        outcomes |= {row: outcome_of(row) for row in rows}
    return search, outcomes


@pytest.fixture(autouse=True)
def no_trees(monkeypatch):
    monkeypatch.setattr("compat.planning.plan.select_cases", lambda *_: ())  # they take seconds to draw
    monkeypatch.setattr(generate, "paired_cases", lambda frameworks, *_: generate.generate(frameworks, 1, 0))


def planned(saves, loads=None, **selection):
    sides = [[named_stacks()[label] for label in side] for side in (saves, loads or saves)]
    frameworks = {stack.label: (stack.framework,) for stack in pinned_stacks()}
    return make_plan(*sides, frameworks, Selection(**selection))


@pytest.mark.parametrize("name", [name for name, trainer in catalog().trainers.items() if len(trainer.hazards) > 1])
def test_the_setups_hold_every_allowed_pair_and_no_other(name):
    trainer, (search, outcomes) = catalog().trainers[name], searched(name, lambda _: PASS)
    setups = [search.setup(row) for row in outcomes]
    allowed = {pair for pair in itertools.combinations(trainer.hazards, 2) if trainer.can_combine(*pair)}
    assert {pair for setup in setups for pair in itertools.combinations(setup.hazards, 2)} == allowed
    for move in trainer.resizes.values():
        assert {h for s in setups if (s.save_on, s.load_on) == move for h in s.hazards} == trainer.hazards.keys()
    count = len(allowed) + len(trainer.resizes) * len(trainer.hazards)
    tally = search.tally(CELL, outcomes)
    assert (tally.allowed, tally.examined, tally.states) == (count, count, {"pass": count})


def test_two_hazards_that_load_in_different_ways_make_no_pair():
    assert not catalog().trainers["torch"].can_combine("compiled-at-load", "gained-layer")


def test_wide_rows_take_far_fewer_runs_than_there_are_pairs():
    search, outcomes = searched("torch", lambda _: PASS)
    assert len(outcomes) < len(search.pairs) / 3


@pytest.mark.parametrize("seed", range(3))
def test_no_failure_hides_a_pair_that_could_have_been_examined(seed):
    causes = {
        "hybrid": UNSUPPORTED,
        "unused": error("alone"),
        "tied bfloat16": error("one"),
        "tied bfloat16 two-groups": error("never seen"),
        f"compiled {MORE}": UNSUPPORTED,
        "assign two-groups": wrong("next_step/a", "weights/a"),
        "assign": wrong("next_step/b"),
        "frozen two-groups": wrong("next_step/a"),
        "frozen compiled bfloat16": error("it takes three"),
    }
    search, outcomes = searched("torch", first_of(causes), seed)
    expected = {"tied bfloat16": "fail", "frozen two-groups": "fail", "assign two-groups": "fail"}
    expected |= {f"compiled {MORE}": "hidden", "hybrid": "hidden", "unused": "hidden", "assign": "as-alone"}
    assert search.states(outcomes) == {
        pair: next((state for names, state in expected.items() if set(names.split()) <= pair), "pass")
        for pair in search.pairs
    }


def test_a_hazard_that_fails_alone_still_meets_the_one_that_cures_it():
    search, outcomes = searched("torch", first_of({"unused mmap": PASS, "unused": error("only through DCP")}))
    assert search.states(outcomes)[frozenset({"unused", "mmap"})] == "pass"


def test_a_hazard_that_leaves_less_to_compare_hides_no_pair():
    search, outcomes = searched("torch", lambda _: PASS)
    without = {row: outcome for row, outcome in outcomes.items() if "sgd" not in row}
    assert search.states(without).keys() == {pair for pair in search.pairs if "sgd" not in pair}


def test_a_pair_whose_own_run_is_a_harness_error_stays_open():
    search, outcomes = searched("torch", first_of({f"tied {FEWER}": Outcome("harness-error")}), only=("tied",))
    tally = search.tally(CELL, outcomes)
    assert (tally.left_open, tally.examined) == (1, tally.allowed - 1)


def test_the_grid_searches_within_the_oldest_and_the_newest_stacks():
    labels = [stack.label for stack in pinned_stacks()]
    sides = ([s.label for s in pinned_stacks() if s.framework == name] for name in ("jax", "torch"))
    ends = {(label, label) for side in sides for label in (side[0], side[-1])}
    grid, alone = planned(labels), planned(labels, pairs=True)
    assert set(alone.cells) == ends
    assert (alone.cases, alone.setups, alone.scenarios) == ({}, {}, {})
    assert {cell for paired in grid.paired_cases for cell in paired.cells} == ends
    cheap = {name for name, trainer in catalog().trainers.items() if trainer.every_pair}
    assert {cell for search in grid.pairs if search.trainer not in cheap for cell in search.cells} == ends
    assert set(alone.pair_searches(alone.cells)) == set(alone.pair_searches(grid.cells))
    assert {search.trainer for search in grid.pairs} == {search.trainer for search in alone.pairs}


def test_a_cell_searches_only_if_it_is_one_of_those_and_the_run_is_full():
    assert "linen" in {search.trainer for search in planned(["0.4"]).pairs}
    assert planned(["0.6"], ["0.11"]).pairs == ()
    for narrow in ({"examples": 39}, {"setups": 5}, {"hazards": ["linen:tied"]}, {"workloads": ["linen"]}):
        assert planned(["0.4"], **narrow).pairs == ()


def test_the_option_searches_any_cell_and_can_be_narrowed(cli, tmp_path):
    cell = "--save", "torch2.6", "--load", "torch2.13", "--pairs"
    assert cli("plan", *cell, "--hazard", "torch:tied", "--workload", "lightning").status == 0
    plan = read_plan(tmp_path / "plan.json")
    assert {search.trainer: search.only for search in plan.pairs} == {"torch": ("tied",), "lightning": ()}
    assert "lightning" in plan.libraries
    assert [cli("plan", *cell, *more).status for more in (["--setups", 3], ["--workload", "keras"])] == [2, 2]


def test_a_hazard_of_trees_meets_each_other_in_a_case_of_its_own():
    family = FAMILIES["torch", "torch"]
    partners = [(set(pair) - {"tuple"}).pop() for pair in generate.pairs_of(family) if "tuple" in pair]
    cases = paired_cases(("torch", "torch"), 0, ["tuple"])
    features = {name: TreeSubject(case).features() for name, case in zip(partners, cases, strict=True)}
    assert features.keys() == set(family.mixable) - {"tuple"}
    assert all("in:tuple" in each for each in features.values())
    shown = {"bfloat16": "dtype:bfloat16", "tied": "leaf:tied", "consolidated": "save-format:consolidated"}
    assert all(feature in features[name] for name, feature in shown.items())


@pytest.mark.parametrize("seed", range(8))
def test_a_hazard_that_needs_a_resize_gets_both_whatever_the_seed(seed):
    setups = [s for s in generate_setups("torch-torch", None, seed) if s.id.startswith("hf:device-batch")]
    assert sorted(devices(setup.load_on) - devices(setup.save_on) for setup in setups) == [-1, 1]


class Library:
    """This stands in for a journal, and gives each setup the outcome of its hazards."""

    def __init__(self, causes):
        self.outcome_of, self.evaluator = first_of(causes), self
        self.pool, self.jobs = self, 1

    def evaluate(self, trials):
        return [(trial, self.outcome_of(set(trial.subject.setup.hazards))) for trial in trials]


def known_finding(name, hazard, **more):
    return Expectation(
        id=name, title="t", reason="r", verdict="corrupt", symptom="wrong value", needs=f"hazard:{hazard}", **more
    )


def findings_of(rows, causes, explain=True, known=None):
    known = [known_finding("known", "tied")] if known is None else known
    expected = ExpectedFindings({CELL[0]: StackInfo()}, known)
    library = Library(causes)
    trials = [Trial(TrainingSubject(Setup(trainer="torch", hazards=row.split())), *CELL) for row in rows]
    clusters = cluster_sightings(sightings_in(library.evaluate(trials)), expected, library if explain else None, print)
    return [c.entry.id if c.entry else sorted(n for n in c.needs if n.startswith("hazard:")) for c in clusters]


WIDE = "tied frozen bfloat16 compiled"


@pytest.mark.parametrize(
    ("rows", "cause", "explain", "findings"),
    [
        ([WIDE], "frozen bfloat16 compiled", True, [["hazard:bfloat16", "hazard:compiled", "hazard:frozen"]]),
        ([WIDE], "tied", True, ["known"]),
        ([WIDE], "tied", False, [[]]),
        ([WIDE, "tied"], "tied", False, ["known"]),
    ],
)
def test_a_known_finding_excuses_a_wide_row_only_if_a_narrower_one_shows_it(rows, cause, explain, findings):
    assert findings_of(rows, {cause: wrong("weights/a")}, explain) == findings


def test_a_wide_row_is_not_shrunk_into_another_known_finding_that_has_its_fingerprint():
    known = [known_finding("a", "tied", paths="weights/a"), known_finding("b", "tied", paths="weights/b")]
    causes = {"tied compiled": wrong("weights/a"), "tied": wrong("weights/b")}
    assert findings_of([WIDE, "tied"], causes, known=known) == ["b", "a"]


def test_a_fresh_search_tells_wrong_samples_from_the_wrong_draws_of_every_setup():
    causes = {"tied": wrong("next_draw", "next_samples", "next_step/a"), "": wrong("next_draw")}
    assert findings_of(["", "tied"], causes, known=[]) == [[], ["hazard:tied"]]
