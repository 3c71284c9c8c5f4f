"""The summary begins with the findings that are new."""

from compat.model.files import revise
from compat.model.measurements import store_of
from compat.report.contents import Report
from compat.report.markdown import news_of, summary_markdown


def test_a_new_finding_leads_with_its_package_range_and_script(report):
    results = report.results
    findings = [revise(f, expected=False) for f in results.findings if f.id == "dcp-from-2.15"]
    lines = summary_markdown(Report(revise(results, results=(), faults=(), findings=findings))).splitlines()
    assert lines[2] == "## Unexpected findings"
    assert "torch (2.13.0 to 2.16.0)" in lines[6]
    assert lines[7].startswith("  - Range: saved by torch 2.16.0, loaded by torch 2.4.1 to torch 2.13.0")
    assert lines[8] == "  - Script: findings/dcp-from-2.15/reproduce.py"


def test_a_failure_that_only_the_sweep_meets_is_news_too(report):
    assert not list(news_of(report))
    sweep = report.measurements.sweeps["torch"]
    tables = [
        revise(t, verdicts=[revise(v, unlisted=("new",)) if "dcp-from-2.15" in v.findings else v for v in t.verdicts])
        for t in sweep.tables
    ]
    [(heading, facts)] = news_of(Report(report.results, store_of([revise(sweep, tables=tables)])))
    assert heading == "dcp, in the sweep: new"
    assert "saved by 2.15.0 to 2.16.0" in facts["Range"]
    assert facts["Script"].startswith("ckpt-compat run --save torch==2.15.0 --load torch==2.13.0 ")
