"""Stored results can be split into shards, merged, compared, and written as files for CI."""

import json
import sys
from xml.etree import ElementTree

import pytest

from compat.model.files import revise
from compat.model.results import read_results
from compat.planning.plan import Selection, make_plan, shard_cells, shard_names
from compat.report.combine import HISTORY_LENGTH, with_history
from compat.stacks.catalog import named_stacks
from tests.conftest import PLAIN, ROUND_TRIP


def test_shards_cover_each_cell_once_and_need_few_stacks():
    stacks = list(named_stacks().values())
    plan = make_plan(stacks, stacks, {stack.label: (stack.framework,) for stack in stacks}, Selection(examples=0))
    for count in (1, 2, 4, 7, 400):
        assert sorted(c for n in range(1, count + 1) for c in shard_cells(plan, n, count)) == sorted(plan.cells)
    shards = [shard_cells(plan, *map(int, name.split("/"))) for name in shard_names(plan, 6)]
    assert sum(map(len, shards)) == len(plan.cells)
    assert max(len({label for cell in shard for label in cell}) for shard in shards) <= 6


def test_merged_shards_equal_one_run_and_a_lost_shard_is_missing(cli, write, tmp_path):
    other = write("other/bin/python", f'#!/bin/sh\nSIDE=other exec "{sys.executable}" "$@"\n')
    other.chmod(0o755)
    file = write("s.py", "import os\nsave = load = lambda directory: os.environ.get('SIDE', 'this')")
    planned = cli("plan", *PLAIN, "--save", other, "--load", other, "--scenario", file, "--stacks-per-shard", 2)
    assert json.loads(planned.stdout) == ["1/1"]
    for n in (1, 2, 3):
        cli("run", "--plan", "plan.json", "--shard", f"{n}/3", "--out", n)
    assert cli("run", "--plan", "plan.json", "--out", "whole").status == 1
    assert cli("report", 1, 2, 3, "--out", "merged").status == 0
    whole, merged = (read_results(tmp_path / name) for name in ("whole", "merged"))
    assert {r.key: r for r in merged.results} == {r.key: r for r in whole.results}
    assert sorted(result.verdict for result in merged.results) == ["corrupt", "corrupt", "pass", "pass"]
    assert {place.cause for place in merged.findings[0].occurrences} == {"version"}
    cli("report", 1, 3, "--out", "part")
    assert len(read_results(tmp_path / "part").unfinished) == 2
    assert "Missing cells" in (tmp_path / "part/summary.md").read_text()
    write("s.py", ROUND_TRIP)
    assert "has changed" in cli("run", "--plan", "plan.json").output


@pytest.fixture
def two_runs(cli, write):
    cli("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP), "--out", "good")
    error = "a|b <i>*c*</i> ]]> \\x00"
    cli(
        "run",
        *PLAIN,
        "--scenario",
        write("s.py", f"{ROUND_TRIP}\ndef load(d):\n    raise OSError('{error}')"),
        "--out",
        "bad",
    )


@pytest.mark.usefixtures("two_runs")
def test_diff_history_and_text_that_stays_text(cli, tmp_path):
    worse, better = cli("diff", "good", "bad"), cli("diff", "bad", "good")
    assert (worse.status, worse.stdout[:4], better.status, better.stdout[:6]) == (1, "new:", 0, "fixed:")
    assert cli("diff", "bad", "bad").status == 0
    good, bad = (read_results(tmp_path / name) for name in ("good", "bad"))
    later = with_history(good, bad)
    assert len(with_history(revise(later, history=later.history * 100), good).history) == HISTORY_LENGTH
    failure = ElementTree.parse(tmp_path / "bad/junit.xml").find(".//failure")
    assert "a|b <i>*c*</i> ]]>" in failure.get("message")
    assert r"a\|b \<i\>\*c\*" in (tmp_path / "bad/summary.md").read_text()
    assert "load fails" in "".join(ElementTree.parse(tmp_path / "bad/grid.svg").getroot().itertext())


@pytest.mark.usefixtures("two_runs")
def test_bad_results_get_a_message_and_nothing_is_overwritten(cli, write, tmp_path):
    text = (tmp_path / "good/results.json").read_text()
    inputs = {
        "cut short": [write("cut.json", text[:99])],
        "not a results.json": [write("foreign.json", '{"name": "x"}')],
        "upgrade": [write("newer.json", text.replace('"schema":3', '"schema":4'))],
        "different runs": ["good", "bad"],
    }
    for message, files in inputs.items():
        done = cli("report", *files, "--out", "good")
        assert (done.status, message in done.output) == (2, True), done.output
    assert (tmp_path / "good/results.json").read_text() == text
