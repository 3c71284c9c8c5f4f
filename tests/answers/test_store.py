"""Runs and sweeps add to one store, in which no pass hides a failure, and the files of earlier releases open."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from compat.answers.answerer import Answerer, answerer_in
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.measurements import (
    NO_MEASUREMENTS,
    STORE,
    Batch,
    FindingRange,
    Heading,
    SweptRelease,
    Verdicts,
    add_batch,
    fold_own_table,
    fold_table,
    read_measurements,
    write_measurements,
)
from compat.model.results import Results, StackInfo
from compat.report.folder import RunFolder

HEADING = Heading("nnx", "", "same", "1x4", "1x4")
PASS = Verdicts(parts={"weights": "pass", "training": "pass"})
WHOLE_PASS = Verdicts(parts=PASS.parts | {"continuation": "pass"})
FAILURE = Verdicts(parts={"weights": "pass", "training": "load-error"}, unlisted=("KeyError",))
OLD_SWEEP = Path(__file__).parent / "earlier_sweep/releases.json"
OLD_RUN = {
    "format": 1,
    "started": "2026-01-01T00:00:00Z",
    "stacks": {
        name: {"python": "3.11", "packages": {"torch": version}, "framework": "torch", "error": None}
        for name, version in (("old", "2.13.0"), ("new", "2.16.0"))
    },
    "measurements": [
        {"workload": "dcp", "move": "same", "save_on": "2x1", "load_on": "2x1", "parts": WHOLE_PASS.parts},
        {"workload": "dcp", "move": "fewer", "save_on": "2x1", "load_on": "1x1", "parts": {}, "detail": "no rank"},
        {
            "workload": "dcp",
            "move": "same",
            "save_on": "2x1",
            "load_on": "2x1",
            "parts": FAILURE.parts,
            "findings": ["f"],
        },
    ],
    "cells": {"old": {"old": [0, 1], "new": [2]}, "new": {"old": [0]}},
    "cured": {"f": {"old": ["new"]}},
    "titles": {"f": "It fails"},
}


def stack(orbax, flax):
    return StackInfo(
        python="3.11",
        packages={"orbax-checkpoint": orbax, "jax": "0.4.35", "flax": flax, "optax": "0.2.3"},
        framework="jax",
    )


def run(verdicts, flax="0.10.0"):
    table = fold_table(HEADING, 1, {(0, 0): verdicts})
    return Batch(date="2026", stacks={"own": stack("0.8.0", flax)}, tables=[table])


def sweep(verdicts):
    """Return a sweep of three releases, in which the middle one loads its own checkpoint with these verdicts."""
    versions = "0.7.0", "0.8.0", "0.9.0"
    measured = {(save, load): PASS for save in range(3) for load in range(3)} | {(1, 1): verdicts}
    return Batch(
        library="orbax-checkpoint",
        date="2026",
        stacks={f"orbax-checkpoint=={each}": stack(each, "0.10.0") for each in versions},
        releases=[SweptRelease(version=each, day="2024-10-01") for each in versions],
        tables=[fold_table(HEADING, 3, measured)],
    )


def store_with(*batches):
    store = NO_MEASUREMENTS
    for batch in batches:
        store = add_batch(store, batch)
    return store


def word(store, reference, workload="nnx"):
    answerer = Answerer(store)
    [side] = answerer.known.find(reference)
    return answerer.answer(workload, side, side, "same").word


@pytest.mark.parametrize(("of_run", "of_sweep"), [(WHOLE_PASS, FAILURE), (FAILURE, PASS)])
def test_a_failure_of_either_batch_stands_whichever_is_added_first(of_run, of_sweep):
    store = store_with(run(of_run), sweep(of_sweep))
    assert store == store_with(sweep(of_sweep), run(of_run))
    assert word(store, "orbax-checkpoint==0.8.0") == "no"


def test_a_failure_goes_when_the_batch_that_showed_it_is_replaced(tmp_path):
    write_measurements(tmp_path, store_with(sweep(PASS), run(FAILURE)))
    assert add_batch(read_measurements(tmp_path), run(WHOLE_PASS)).batches == (run(WHOLE_PASS), sweep(PASS))
    assert store_with(sweep(FAILURE), run(WHOLE_PASS), sweep(PASS)).batches == (run(WHOLE_PASS), sweep(PASS))


def test_a_sweep_without_the_findings_ranges_keeps_those_of_the_one_before():
    ranges = {"loader-0.4": FindingRange(series=(), boundaries=())}
    assert store_with(revise(sweep(FAILURE), ranges=ranges), sweep(PASS)).batches[0].ranges == ranges


def test_a_run_is_not_overruled_by_a_sweep_that_had_another_release_of_a_library(write):
    file = write("pins.txt", "orbax-checkpoint==0.8.0\njax==0.4.35\nflax==0.12.0")
    assert word(store_with(run(WHOLE_PASS, flax="0.12.0"), sweep(FAILURE)), str(file)) == "care"  # for typed keys


def test_a_pass_does_not_fill_in_what_the_other_batch_could_not_measure():
    lost = run(Verdicts(parts=dict.fromkeys(WHOLE_PASS.parts, "harness-error"), detail="the disk is full"))
    assert word(store_with(lost, sweep(PASS)), "orbax-checkpoint==0.8.0") == "unknown"


def test_another_model_does_not_change_the_answer_for_the_workloads_own():
    other = fold_table(HEADING._replace(model="large"), 1, {(0, 0): FAILURE})
    batch = revise(run(WHOLE_PASS), tables=[*run(WHOLE_PASS).tables, other])
    words = [word(store_with(each), "orbax-checkpoint==0.8.0") for each in (batch, run(WHOLE_PASS), run(FAILURE))]
    assert words[0] == words[1] != words[2]


def test_a_sweep_of_any_library_answers_for_the_releases_of_that_library(write):
    versions = "2.4.0", "2.5.0"
    packages = [{"lightning": each, "torch": "2.4.1"} for each in versions]
    batch = Batch(
        library="lightning",
        date="2026",
        stacks={f"lightning=={p['lightning']}": StackInfo(packages=p, framework="torch") for p in packages},
        releases=[SweptRelease(version=each, day="2024-10-01") for each in versions],
        tables=[fold_table(Heading("lightning", "", "same", "2x1", "2x1"), 2, {(1, 1): FAILURE})],
    )
    files = [str(write(f"{each}.txt", f"torch==2.4.1\nlightning=={each}")) for each in versions]
    assert [word(store_with(batch), file, "lightning") for file in files] == ["unknown", "no"]


def test_a_table_keeps_every_measurement_in_few_rows():
    measured = {(save, load): FAILURE if save >= 60 > load else PASS for save in range(100) for load in range(99)}
    table = fold_table(HEADING, 100, measured)
    assert (table.rows, table.columns, table.unfold(100)) == ((0, 60), (0, 60, 99), measured)
    assert len(table.model_dump_json()) < 400


def test_a_table_of_each_stacks_own_checkpoint_says_nothing_of_the_others():
    table = fold_own_table(HEADING, [PASS] * 60 + [FAILURE] * 40)
    assert (table.rows, table.unfold(100)) == ((0, 60), {(n, n): PASS if n < 60 else FAILURE for n in range(100)})


def test_an_old_answers_file_opens_whole(write):
    batch = read_measurements(write("answers.json", json.dumps(OLD_RUN)).parent, strict=True).run
    labels, found = list(batch.stacks), {}
    for table in batch.tables:
        for (save, load), verdicts in table.unfold(2).items():
            fields = table.model_dump(include={"workload", "move", "save_on", "load_on"}) | verdicts.model_dump(
                mode="json"
            )
            found.setdefault(labels[save], {}).setdefault(labels[load], []).append(
                OLD_RUN["measurements"].index(fields)
            )
    assert (found, batch.date) == (OLD_RUN["cells"], OLD_RUN["started"])
    assert all(batch.model_dump(mode="json")[field] == OLD_RUN[field] for field in ("stacks", "cured", "titles"))


def test_an_old_releases_file_opens_whole():
    families, sweeps = json.loads(OLD_SWEEP.read_text())["families"], read_measurements(OLD_SWEEP.parent).sweeps
    assert sweeps.keys() == families.keys()
    for library, old in families.items():
        new = sweeps[library].model_dump(mode="json")
        assert (new["date"], new.get("ranges", {})) == (old["finished"], old.get("findings", {}))
        for before, release, info in zip(old["releases"], new["releases"], new["stacks"].values(), strict=True):
            assert release | {"python": info["python"], "packages": before["packages"]} == before
            assert info["packages"] == {library: before["version"]} | before["packages"]
        for before, table in zip(old["tables"], sweeps[library].tables, strict=True):
            assert all(before[field] == getattr(table, field) for field in ("workload", "move", "save_on", "load_on"))
            assert all(
                before[a] == list(map(list, sweeps[library].spans(getattr(table, a)))) for a in ("rows", "columns")
            )
            cells = [[table.verdicts[cell].model_dump(mode="json") for cell in row] for row in table.cells]
            assert cells == [[old["answers"][cell] for cell in row] for row in before["cells"]]


@pytest.fixture
def old_folder(write):
    folder = write("old/answers.json", json.dumps(OLD_RUN)).parent
    shutil.copy(OLD_SWEEP, folder)
    return folder


def test_the_old_sweeps_failure_stands_against_the_old_runs_pass(old_folder):
    answerer = answerer_in(old_folder)
    old, new, *_ = answerer.sides
    assert answerer.measurements.run.tables[0].at(1, 0) == WHOLE_PASS
    assert answerer.answer("dcp", new, old, "same").findings == ("dcp-from-2.15",)


def test_a_sweep_into_an_old_folder_keeps_its_run_and_its_other_library(old_folder):
    before = answerer_in(old_folder).measurements
    RunFolder(old_folder).publish_sweep(sweep(PASS))
    assert sorted(path.name for path in old_folder.iterdir()) == ["answers.json", STORE, "releases.md"]
    assert answerer_in(old_folder).measurements.batches == (before.run, sweep(PASS), before.sweeps["torch"])


def test_a_run_into_an_old_folder_keeps_its_sweeps_and_leaves_no_old_answers(old_folder):
    sweeps = read_measurements(old_folder).sweeps
    RunFolder(old_folder).publish(Results(stacks={}, results=()))
    assert ((old_folder / "answers.json").exists(), (old_folder / "releases.json").exists()) == (False, True)
    (old_folder / "releases.json").unlink()
    assert (read_measurements(old_folder).sweeps, read_measurements(old_folder).run.stacks) == (sweeps, {})


def test_a_sweep_that_ends_while_a_run_writes_its_report_is_kept(tmp_path, monkeypatch):
    sweeping = threading.Thread(target=RunFolder(tmp_path).publish_sweep, args=[sweep(FAILURE)])

    def let_the_sweep_end(*_):
        sweeping.start()
        sweeping.join(1)

    monkeypatch.setattr("compat.report.folder.write_results", let_the_sweep_end)
    RunFolder(tmp_path).publish(Results(stacks={}, results=()))
    sweeping.join()
    assert read_measurements(tmp_path).batches == (Batch(date="", stacks={}), sweep(FAILURE))


@pytest.mark.parametrize("text", ['{"answers": [42]}', '{"families": ["mine"]}', '{"started": true}', "mine"])
def test_a_file_of_the_users_with_an_old_name_is_left_alone(write, text):
    files = [write(f"out/{name}", text) for name in ("answers.json", "releases.json")]
    RunFolder(files[0].parent).publish(Results(stacks={}, results=()))
    RunFolder(files[0].parent).publish_sweep(sweep(PASS))
    assert [file.read_text() for file in files] == [text, text]
    assert answerer_in(files[0].parent).measurements.sweeps


@pytest.mark.parametrize(
    ("name", "before", "after", "cause"),
    [
        ("answers.json", '"new": [2]', '"new": [3]', "it is damaged"),
        ("answers.json", '"format": 1', '"format": 2', "upgrade it"),
        ("answers.json", '"titles"', '"names"', "names: there is no such field"),
        (STORE, '"rows":[0]', '"rows":[1]', "must begin with 0"),
        (STORE, '"cells":[[0]]', '"cells":[[1]]', "verdicts that are not listed"),
        (STORE, '"cells":[[0]]', '"cells":[[0,0]]', "one cell for each row and column"),
        (STORE, '"columns":[0],"cells":[[0]]', '"columns":[0,1],"cells":[[0,0]]', "stack that is not listed"),
    ],
)
def test_a_damaged_file_is_refused_with_its_name(write, name, before, after, cause):
    text = store_with(run(PASS)).model_dump_json() if name == STORE else json.dumps(OLD_RUN)
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        answerer_in(write(name, text.replace(before, after)).parent)
