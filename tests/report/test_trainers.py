"""The table of third-party trainers joins a run, survives a redraw, is compared with an earlier one, and is drawn."""

import pytest
from playwright.sync_api import expect

from compat.model.files import revise
from compat.model.rehearsal import Loss, Rehearsal
from compat.model.results import Results, Run, read_results, write_results
from compat.model.trainers import TrainerOutcome
from compat.report import documents
from compat.report.combine import changes_between, with_history
from compat.report.contents import Report
from tests.conftest import PLAIN, ROUND_TRIP

MARKUP = "<img src=x onerror=alert(1)></script> a|b *c*"


def outcome(answer, *lost, name="loop", version="1.0", confirmed="By a run with no stop.", **fields):
    differences = [Loss(lost=each, step=5, detail=f"step 5 lacks {each}.") for each in lost]
    found = Rehearsal(answer=answer, lost=lost, differences=differences, **{"summary": "In short."} | fields)
    return TrainerOutcome(
        name=name,
        title=f"The {name}",
        package="trains",
        version=version,
        libraries={"torch": "2.13.0"},
        python="3.11",
        date="2026-12-31",
        rehearsal=found,
        confirmed=confirmed,
    )


def table_of(*outcomes):
    return Results(run=Run(started="2026-12-31"), stacks={}, results=(), trainers=outcomes)


@pytest.mark.parametrize(
    ("was", "now", "changes"),
    [
        ("yes", "yes", []),
        ("yes", "care data", ["new"]),
        ("yes", "care", ["new"]),
        ("care data", "no optimizer", ["new"]),
        ("care data", "care data random", ["new"]),
        ("care data", "care random", ["new"]),
        ("care data random", "care data", ["fixed"]),
        ("no optimizer", "no", ["new"]),
        ("no", "no optimizer", ["fixed"]),
        ("no", "care random", ["fixed"]),
        ("no weights", "unknown", []),
        ("unknown", "no weights", []),
    ],
)
def test_a_worse_answer_or_a_further_loss_is_new(was, now, changes):
    found = changes_between(table_of(outcome(*was.split())), table_of(outcome(*now.split())))
    assert [change.change for change in found] == changes


def test_the_table_joins_a_run_stays_in_a_redraw_and_is_compared(cli, write, tmp_path):
    write_results(tmp_path / "before.json", table_of(outcome("yes"), outcome("yes", name="other")))
    broken = outcome("unknown", name="other", summary=MARKUP, confirmed="")
    write_results(tmp_path / "after.json", after := table_of(outcome("care", "data", version="1.1"), broken))
    cli("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP), "--out", "run")
    assert cli("report", "run", "--trainers", "before.json", "--out", "old").status == 0
    assert cli("report", "old", "--trainers", "after.json", "--previous", "old", "--out", "new").status == 0
    assert cli("report", "new", "--out", "new").status == 0
    assert read_results(tmp_path / "new").trainers == after.trainers
    summary = (tmp_path / "new/summary.md").read_text()
    assert "| The loop | trains 1.1 (torch 2.13.0, Python 3.11) | ≈ with care | The position in the data. |" in summary
    assert r"a\|b \*c\*" in summary
    assert r"- new\: The loop" in summary
    done = cli("diff", "old", "new")
    assert done.stdout.splitlines() == [
        "new: The loop: yes became with care (data lost), from trains 1.0 to 1.1",
        "not compared, since the new run has no answer for them: other",
        "1 regression among the results that could be compared",
    ]
    assert (done.status, cli("diff", "new", "old").status) == (1, 0)
    assert "so the report lacks it" in cli("report", "run", "--trainers", "absent.json").output
    assert cli("report", "old", "--trainers", "run").status == 2


@pytest.mark.parametrize("is_alone", [False, True])
def test_the_page_shows_each_row_and_text_stays_text(page, report, tmp_path, is_alone):
    rows = [
        outcome("care", "data", "random", version="1.1", confirmed="", start=MARKUP),
        outcome("no", name="other", summary="The restart fails.", output=f"OSError: {MARKUP}\nSee the manual"),
    ]
    results = table_of(*rows) if is_alone else revise(report.results, results=(), faults=(), trainers=rows)
    (file := tmp_path / "index.html").write_text(
        documents.page(Report(with_history(table_of(outcome("yes")), results)))
    )
    page.goto(f"{file.as_uri()}#at=changes")
    page.click("#changes a:has-text('The loop')")
    first, second = page.locator("#trainers tbody tr:not(.more)").all()
    expect(first).to_be_in_viewport()
    lost = "The position in the data and the random state. This answer has not been confirmed without rehearse."
    expect(first.locator("td")).to_have_text(["trains 1.1torch 2.13.0, Python 3.11", "≈ with care", lost, "2026-12-31"])
    expect(second).to_contain_text(f"The restart fails. OSError: {MARKUP}")
    expect(page.locator("#trainer-loop")).to_be_hidden()
    first.locator("button").press("Enter")
    expect(page.locator("#trainer-loop")).to_be_visible()
    expect(page.locator("#trainer-loop dd")).to_contain_text(["Step 5 lacks data.", MARKUP])
    expect(page.locator("#trainers img")).to_have_count(0)


def test_a_report_without_trainers_has_no_such_page(page, address):
    page.goto(f"{address}#at=trainers")
    expect(page.locator("h1")).to_have_text("Will my checkpoint load?")
    expect(page.locator("nav")).not_to_contain_text("trainers")
