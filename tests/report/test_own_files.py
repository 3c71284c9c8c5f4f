"""A report replaces only what this project wrote."""

import shutil

import pytest

from compat.model.results import read_results
from compat.report.folder import DOCUMENTS
from tests.cli.test_run import WRONG
from tests.conftest import PLAIN, ROUND_TRIP
from tests.released.test_stored_files import RELEASE


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name",
    [*DOCUMENTS, "results.json", "measurements.json", "plan.json", "journal-1-of-2.jsonl", ".lock"],
)
def test_a_file_of_the_users_is_named_and_nothing_is_touched(cli, write, tmp_path, name):
    write(f"site/{name}", '{"mine": 1}')
    before = contents(tmp_path / "site")
    done = cli("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP), "--out", "site")
    assert (done.status, f"site/{name}" in done.output) == (2, True)
    assert contents(tmp_path / "site") == before


@pytest.mark.parametrize("command", ["report", "verify", "plan", "drift"])
def test_the_other_commands_refuse_too(cli, write, command):
    mine = write("site/index.html", "mine")
    arguments = {
        "report": (RELEASE / "report", "--out", "site"),
        "verify": (RELEASE / "kept-jax", "--scenario", RELEASE / "kept_jax.py", "--load", "0.11", "--out", "site"),
        "plan": (*PLAIN, "--scenario", write("s.py", ROUND_TRIP), "--out", mine),
        "drift": ("0.6", "--out", mine),
    }
    assert (cli(command, *arguments[command]).status, mine.read_text()) == (2, "mine")


def test_our_findings_go_and_the_users_stay(cli, write):
    out = cli("run", *PLAIN, "--scenario", write("s.py", WRONG), "--no-explain").out
    [ours] = (out / "findings").iterdir()
    shutil.copytree(ours, out / "findings/mine")
    (ours / "notes.txt").write_text("mine")
    (ours / "reproduce.py").write_text("edited")
    theirs = contents(out / "findings/mine")
    again = cli("run", *PLAIN, "--scenario", "s.py", "--no-explain")
    assert (again.status, "reproduce.py is not as" in again.output, again.verdicts) == (2, True, ["corrupt"])
    assert cli("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP)).status == 0
    assert contents(out / "findings/mine") == theirs
    assert sorted(contents(ours).values()) == [b"edited", b"mine"]


def test_a_summary_that_the_user_added_to_is_theirs(cli, write):
    run = ("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP))
    summary = cli(*run).out / "summary.md"
    summary.write_text(summary.read_text() + "- ask about this\n")
    assert cli(*run).status == 2
    assert summary.read_text().endswith("ask about this\n")


def test_the_first_releases_report_is_replaced_once_its_unstamped_documents_are_deleted(cli, write, tmp_path):
    out = shutil.copytree(RELEASE / "report", tmp_path / "out")
    run = ("run", *PLAIN, "--scenario", write("s.py", ROUND_TRIP), "--out", out)
    assert (cli(*run).status, contents(out)) == (2, contents(RELEASE / "report"))
    for name in DOCUMENTS:
        (out / name).unlink()
    assert cli(*run).status == 0
    assert not (out / "findings").exists()
    assert "key-collision" not in (out / "results.json").read_text()
    assert (out / "index.html").read_text() != (RELEASE / "report/index.html").read_text()


def test_a_site_replaces_only_its_own_parts_and_its_results_open_again(cli, write):
    out = cli("run", *PLAIN, "--scenario", write("s.py", WRONG), "--no-explain").out
    results = read_results(out)
    assert cli("report", out, "--site", "--out", out).status == 0
    assert (read_results(out), (out / "results.json").exists()) == (results, False)
    part = out / "data/findings.js"
    part.write_text(part.read_text() + "// mine")
    assert (cli("report", out, "--site", "--out", out).status, part.read_text()[-4:]) == (2, "mine")
    assert cli("report", out, "--out", out).status == 0
    assert [path.name for path in (out / "data").iterdir()] == ["findings.js"]
    assert (read_results(out), (out / "results.json.xz").exists()) == (results, False)
    write("cut.json.xz", "not xz")
    assert "not in the xz format" in cli("report", "cut.json.xz").output
