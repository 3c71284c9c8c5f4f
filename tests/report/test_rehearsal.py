"""A rehearsal is stored in results.json, and its documents give its answer."""

import itertools
import json
import math
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.measurements import STORE
from compat.model.rehearsal import Curve, Kill, Loss, Rehearsal
from compat.model.results import Drift, Run, StackInfo, exit_status, read_results
from compat.report.contents import Report
from compat.report.documents import junit, svg
from compat.report.folder import DOCUMENTS, RunFolder
from compat.report.markdown import summary_markdown
from compat.workflows.assembly import rehearsal_results
from tests.released.test_stored_files import SECOND_RELEASE

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = "<b id=mine>*a*|b</b> ]]> ```"
STACKS = {
    "old": StackInfo(python="3.11", packages={"torch": "2.6.0", "einops": "0.7.0", "six": "1.16.0"}),
    "new": StackInfo(python="3.12", packages={"torch": "2.13.0", "einops": "0.8.1", "six": "1.16.0"}),
}
DATA = Loss(lost="data", step=6, detail="the batch of step 1 came again", cure="Save the loader's position.")
MOMENTS = Loss(lost="optimizer", rank=1, step=6, detail="exp_avg is zero", cure="Load the optimiser's state.")
SURVIVED = Kill(before="rename last.pt", survives=True, detail="it resumed from step 5")


def curve(launch, first, losses):
    return Curve(launch=launch, points=tuple(enumerate(losses, first)))


FIRST = curve("start", 1, [2.5, 2.1, 1.9, 1.6, 1.5, 1.3, 1.25, 1.1])
YES = Rehearsal(
    answer="yes",
    weights="yes",
    training="yes",
    continuation="yes",
    saved_at=5,
    summary="The run goes on as if it had never stopped.",
    start="python train.py --out {dir}",
    restart="python train.py --out {dir} --resume",
    curves=(FIRST, curve("restart", 6, [1.3, 1.25, 1.1]), curve("control", 6, [1.3, 1.25, 1.1])),
)
CARE = revise(
    YES,
    answer="care",
    continuation="no",
    lost=("data",),
    differences=(DATA,),
    summary="The state comes back, but the run goes on differently.",
    curves=(FIRST, curve("restart", 6, [0.9, None, 1.2])),
)
NO = revise(CARE, answer="no", training="no", lost=("optimizer", "data"), differences=(MOMENTS, DATA))
NOISY = revise(YES, answer="care", deterministic=False, summary="The trainer is not deterministic.")
UNKNOWN = Rehearsal(answer="unknown", summary="The command failed.", output="sh: pyton: not found")


def results_of(rehearsal, stacks=STACKS):
    labels = list(stacks)
    return rehearsal_results(rehearsal, stacks, labels[0], labels[-1], "2x1", "1x1", Run())


def junit_cases(rehearsal):
    root = ElementTree.fromstring(junit(Report(results_of(rehearsal))))
    assert root[0].get("failures") == str(len(root.findall(".//failure")))
    return list(root.iter("testcase"))


@pytest.mark.parametrize(
    ("rehearsal", "outcomes", "status"),
    [
        (YES, "pass pass pass", 0),
        (CARE, "pass pass failure", 1),
        (revise(CARE, allowed=("data",)), "pass pass skipped", 0),
        (revise(CARE, allowed=("data",), lost=("data", "random")), "pass pass failure", 1),
        (revise(NO, allowed=("data",)), "pass failure skipped", 1),
        (revise(NO, allowed=("optimizer",), lost=("optimizer",), differences=(MOMENTS,)), "pass skipped skipped", 0),
        (UNKNOWN, "failure failure failure", 1),
        (NOISY, "pass pass pass failure", 1),
        (revise(NOISY, continuation="unknown"), "pass pass failure", 1),
        (revise(NOISY, continuation="unknown", allowed=("noise",)), "pass pass skipped", 0),
        (revise(YES, kills=(SURVIVED, SURVIVED)), "pass pass pass pass pass", 0),
        (
            revise(YES, answer="no", kills=(SURVIVED, revise(SURVIVED, survives=False))),
            "pass pass pass pass failure",
            1,
        ),
    ],
)
def test_junit_has_a_case_for_each_part_and_kill(rehearsal, outcomes, status):
    assert " ".join(case[0].tag if len(case) else "pass" for case in junit_cases(rehearsal)) == outcomes
    results = results_of(rehearsal)
    assert exit_status(results) == status
    assert len({result.key for result in results.results}) == len(outcomes.split())


def test_junit_fails_exactly_when_the_rehearsal_is_not_accepted():
    kills = [(), *((revise(SURVIVED, survives=survives),) for survives in (False, None))]
    choices = itertools.product((YES, CARE, NO, NOISY, UNKNOWN), ("yes", "care", "no", "unknown"), kills)
    for (base, answer, killed), allowed in itertools.product(choices, [(), ("data",), ("data", "optimizer", "noise")]):
        rehearsal = revise(base, answer=answer, kills=killed, allowed=allowed)
        fails = any(case.find("failure") is not None for case in junit_cases(rehearsal))
        assert fails != rehearsal.is_accepted, rehearsal


def test_a_failure_has_its_detail_and_cure_and_a_skip_its_reason():
    _, training, continuation = junit_cases(revise(NO, allowed=("data",)))
    assert training[0].get("message") == f"optimizer, at step 6 on rank 1: {MOMENTS.detail}\n{MOMENTS.cure}"
    assert continuation[0].get("message").startswith("--allow accepts the loss of data")
    assert UNKNOWN.output in junit_cases(UNKNOWN)[0][0].text


def test_it_is_stored_whole_and_leaves_the_measurements_alone(tmp_path):
    folder = RunFolder(tmp_path)
    folder.publish(results_of(UNKNOWN, {"here": StackInfo()}))
    assert not (tmp_path / STORE).exists()
    folder.publish(read_results(SECOND_RELEASE / "plan-results.json"))
    assert "rehearsal" not in json.loads((tmp_path / "results.json").read_text())
    measured = (tmp_path / STORE).read_bytes()
    folder.publish(results_of(NO))
    assert (read_results(tmp_path).version, read_results(tmp_path).rehearsal) == (3, NO)
    assert (tmp_path / STORE).read_bytes() == measured


def test_no_file_holds_a_password_and_any_bytes_can_be_stored(tmp_path):
    command = "python train.py --data https://me:hunter2222@data.example/set caf\udce9 \x00"
    RunFolder(tmp_path).publish(results_of(revise(UNKNOWN, start=command, output=command, summary=command)))
    for name in (*DOCUMENTS, "results.json"):
        text = (tmp_path / name).read_text()
        assert ("hunter2222" in text, "data.example" in text, "\x00" in text) == (False, True, False), name


@pytest.mark.parametrize(
    "losses",
    [[1.5], [0.0, 0.0], [None], [None, 2.0, None], [1.0, math.inf], [-1.7e308, 1.7e308], [5e-324, 0.0], [1, 1 + 1e-15]],
    ids=str,
)
def test_any_losses_are_drawn_inside_the_chart(losses):
    root = ElementTree.fromstring(svg(Report(results_of(revise(YES, curves=(curve("restart", 6, losses),))))))
    dots = [float(dot.get(name).rstrip("%")) for dot in root.iter(f"{SVG}circle") for name in ("cx", "cy")]
    finite = sum(loss is not None and math.isfinite(loss) for loss in losses)
    assert (len(dots), [place for place in dots if not 0 <= place <= 100]) == (2 * finite, [])
    assert len(root.findall(f".//{SVG}text[@class='dot cross restart']")) == len(losses) - finite
    _, *ticks = (tick.text for tick in reversed(root.findall(f".//{SVG}text[@class='tick']")))
    assert len(set(ticks)) == len(ticks) >= 2 * bool(finite)


def test_the_save_is_marked_at_its_step_and_a_line_stops_at_a_loss_that_is_not_finite():
    root = ElementTree.fromstring(svg(Report(results_of(CARE))))
    first = root.findall(f".//{SVG}circle[@class='dot start']")
    assert root.find(f".//{SVG}line[@class='axis save']").get("x1") == first[4].get("cx")
    assert float(first[0].get("cy").rstrip("%")) < float(first[-1].get("cy").rstrip("%"))
    assert [line.get("class") for line in root.iter(f"{SVG}polyline")] == ["line start"]


def test_a_late_save_gets_a_close_view_and_the_summary_lists_the_steps_after_it():
    curves = (curve("start", 1, [1 / step for step in range(1, 406)]), curve("restart", 401, [0.5] * 5))
    report = Report(results_of(revise(CARE, saved_at=400, curves=curves)))
    lines = ElementTree.fromstring(svg(report)).findall(f".//{SVG}polyline[@class='line start']")
    assert [len(line.get("points").split()) for line in lines] == [10, 405]
    summary = summary_markdown(report)
    assert ("| 401 | 0.002493766 | 0.5 | +0.498 |" in summary, "| 100 |" in summary) == (True, False)


def test_the_summary_keeps_text_as_text():
    rehearsal = revise(CARE, start=MARKUP, differences=(revise(DATA, detail=MARKUP),))
    summary = summary_markdown(Report(results_of(rehearsal)))
    assert f"**≈ with care**. {CARE.summary}" in summary
    assert r"\<b id=mine\>\*a\*\|b" in summary
    assert f"\n````\n{MARKUP}\n````\n" in summary


def test_report_draws_it_again_and_what_needs_a_run_refuses_it(cli, tmp_path):
    RunFolder(tmp_path / "first").publish(results_of(CARE))
    done = cli("report", "first")
    assert (done.status, CARE.summary in " ".join(done.stdout.split())) == (0, True)
    for name in (*DOCUMENTS, "results.json"):
        assert (done.out / name).read_text() == (tmp_path / "first" / name).read_text()
    run = SECOND_RELEASE / "plan-results.json"
    for arguments in (
        ("diff", "first", done.out),
        ("diff", run, "first"),
        ("report", "first", done.out),
        ("report", "first", "--previous", run),
        ("report", run, "--faults", "first"),
    ):
        refused = cli(*arguments)
        assert (refused.status, "of a rehearsal cannot be" in refused.output) == (2, True), refused.output


def test_drift_is_refused_since_the_page_would_not_show_it(tmp_path):
    with pytest.raises(UsageError, match="--drift"):
        RunFolder(tmp_path).publish(revise(results_of(YES), drift=(Drift(group="pair", row="a", column="b"),)))


def test_the_page_opens_on_the_answer_and_fits_a_phone(page, tmp_path):
    rehearsal = revise(
        NO,
        curves=YES.curves,
        start=f"python train.py {MARKUP} {'x' * 200}",
        remarks=(MARKUP,),
        output=f"</pre>{MARKUP}",
        resembles=("dcp-from-2.15", "a-finding-of-a-later-release"),
        kills=(SURVIVED, Kill(before=MARKUP, survives=False, detail=MARKUP)),
    )
    RunFolder(tmp_path).publish(results_of(rehearsal))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator(".verdict > .badge")).to_have_text("✗ no")
    expect(page.locator("#parts .badge")).to_have_text(["✓ yes", "✗ no", "✗ no"])
    expect(page.locator("#parts")).to_be_in_viewport()
    expect(page.locator(".remedy")).to_have_text([MOMENTS.cure, DATA.cure])
    expect(page.locator("#known code")).to_have_text(["dcp-from-2.15"])
    expect(page.locator("#kills .badge")).to_have_text(["✓ survives", "✗ does not survive"])
    expect(page.locator("#versions b")).to_have_text(["new", "1 rank", "3.12", "2.13.0", "0.8.1"])
    expect(page.locator("#about pre")).to_have_text([rehearsal.start, rehearsal.restart])
    expect(page.locator("#mine, form, #grid")).to_have_count(0)
    page.click("#losses summary")
    expect(page.locator(".numbers tbody tr").nth(5).locator("> *")).to_have_text(["6", "1.3", "1.3", "1.3", "0"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        styles = "lines => lines.map(line => getComputedStyle(line)).map(s => [s.stroke, parseFloat(s.strokeWidth)])"
        colours, widths = zip(*page.locator(".chart polyline").evaluate_all(styles), strict=True)
        assert len(set(colours)) == 3
        assert widths[0] > widths[1] + 2 > widths[2] + 4  # so equal curves do not hide each other
