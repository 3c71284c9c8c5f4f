"""Draw a small stored run with today's code, and open it in a real browser.

sample_run/ is an excerpt of a published run: 11 stacks with their workloads, four models, a few generated cases, the
faults of two workloads, and a few releases of eleven axes. So these tests do not depend on what reports/ holds.
"""

import os
from pathlib import Path

import pytest
from filelock import FileLock

from compat.model.files import read_json
from compat.model.measurements import Measurements, read_measurements, write_measurements
from compat.model.results import read_results
from compat.report.contents import Report
from compat.report.folder import RunFolder
from tests.browser import EXECUTABLE, chromium

SAMPLE = Path(__file__).parent / "sample_run"


@pytest.fixture(scope="session")
def report_folder(tmp_path_factory, worker_id):
    """Draw the site once for all of pytest's workers, whose temporary folders lie side by side."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "report"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "index.html").exists():
            write_measurements(folder, read_json(SAMPLE / "measurements.json.xz", Measurements))
            RunFolder(folder).publish(read_results(SAMPLE), as_site=True)
    return folder


@pytest.fixture(scope="session")
def report(report_folder):
    return Report(read_results(report_folder), read_measurements(report_folder))


@pytest.fixture(scope="session")
def address(report_folder):
    return (report_folder / "index.html").as_uri()


@pytest.fixture(scope="session")
def cells():
    """These cells hold each answer and each pair of frameworks. tests/publishing asks about all cells."""
    within_jax = [("0.6", "0.6"), ("0.6", "0.11"), ("0.7", "0.8"), ("0.12", "0.12"), ("0.12", "0.5")]
    within_torch = [("torch2.4", "torch2.6"), ("torch2.6", "torch2.13"), ("torch2.16", "torch2.13")]
    return [*within_jax, *within_torch, ("torch2.16", "torch2.16"), ("0.11", "torch2.13"), ("torch2.13", "0.11")]


@pytest.fixture(scope="session")
def questions():
    """This many random questions are put to the page for each workload."""
    return 100


@pytest.fixture(scope="module")
def tab():
    """Open one tab for all tests of a module, because a new one costs a second. Yield it with its list of problems."""
    if not (EXECUTABLE or os.environ.get("CKPT_COMPAT_NEED_BROWSER")):
        pytest.skip("neither Chromium nor Chrome is on PATH")
    with chromium() as browser:
        opened, problems = browser.new_page(), []
        opened.set_default_timeout(4000)
        own = ("file:", "data:", "blob:")
        opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
        opened.on("pageerror", lambda error: problems.append(str(error)))
        opened.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        yield opened, problems


@pytest.fixture
def page(tab):
    """Yield an empty page, and fail the test if the page has an error or makes a request."""
    opened, problems = tab
    problems.clear()
    opened.set_viewport_size({"width": 1280, "height": 720})
    yield opened
    opened.goto("about:blank")
    assert problems == []
