"""Open and filter a page with ten times the published results."""

import tempfile
import time
from pathlib import Path

from compat.model.files import revise
from compat.model.results import read_results
from compat.report import documents
from tests.browser import chromium


def timed(title, page, action):
    started = time.monotonic()
    action()
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    print(f"{title}: {time.monotonic() - started:.2f} s")


def main():
    published = read_results(Path(__file__).parents[2] / "reports")
    results = [
        revise(r, case=f"{r.case}{n}", detail=r.detail and f"{r.detail} {n}")
        for n in range(10)
        for r in published.results
    ]
    cases = {f"{name}{n}": case for n in range(10) for name, case in published.cases.items()}
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        file = Path(folder, "index.html")
        file.write_text(documents.page(revise(published, results=tuple(results), cases=published.cases | cases)))
        print(f"{len(results):,} results, {file.stat().st_size / 1e6:.1f} MB")
        page = browser.new_page()
        timed("open", page, lambda: page.goto(file.as_uri()))
        timed("choose a cell", page, lambda: page.select_option("#load", "0.9"))
        timed("colour by a path", page, lambda: page.select_option("#path", "reshard"))
        timed("search", page, lambda: page.fill("#q", "Missing key in checkpoint state_dict: x"))


if __name__ == "__main__":
    main()
