"""Check the files in reports/ before they are published: `nox -s publishing`.

These checks fail when a workload or a finding is not yet in the published run, so a plain `pytest` leaves them out.
The fixtures have the names of those in tests/report, whose tests can therefore run on the published files too.
"""

import pytest

from compat.model.files import PUBLISHED
from tests.published import published_report
from tests.report.conftest import page, tab  # noqa: F401


@pytest.fixture(scope="session")
def report_folder():
    return PUBLISHED


@pytest.fixture(scope="session")
def report():
    return published_report()


@pytest.fixture(scope="session")
def address():
    return (PUBLISHED / "index.html").as_uri()


@pytest.fixture(scope="session")
def questions():
    return 300


@pytest.fixture(scope="session")
def cells(report):
    return report.results.cells
