"""Open and filter a page with ten times the published results."""

import tempfile
import time
from pathlib import Path

from compat.model.files import revise
from compat.report import documents
from compat.report.contents import Report
from tests.browser import chromium, visit
from tests.published import published_report


def timed(title, page, action):
    started = time.monotonic()
    action()
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    print(f"{title}: {time.monotonic() - started:.2f} s")


def main():
    published = published_report().results
    results = [
        revise(r, case=f"{r.case}{n}", detail=r.detail and f"{r.detail} {n}")
        for n in range(10)
        for r in published.results
    ]
    cases = {f"{name}{n}": case for n in range(10) for name, case in published.cases.items()}
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        file = Path(folder, "index.html")
        larger = revise(published, results=tuple(results), cases=published.cases | cases)
        file.write_text(documents.page(Report(larger)))
        print(f"{len(results):,} results, {file.stat().st_size / 1e6:.1f} MB")
        page = browser.new_page()
        timed("open", page, lambda: visit(page, file.as_uri(), "at=grid"))
        timed("choose a cell", page, lambda: page.click('#matrix [data-save="0.6"][data-load="0.9"]'))
        timed("choose a workload", page, lambda: page.select_option("#workload", "nnx"))
        timed("open the findings", page, lambda: page.click("nav a:text('Findings')"))
        timed("search", page, lambda: page.fill("#q", "Missing key in checkpoint state_dict: x"))


if __name__ == "__main__":
    main()
