"""The published results, drawn by today's code, in a real browser."""

import os

import pytest

from compat.report import documents
from tests.browser import EXECUTABLE, chromium
from tests.published import published_report


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "index.html"
    file.write_text(documents.page(published_report()))
    return file.as_uri()


@pytest.fixture(scope="module")
def browser():
    if not (EXECUTABLE or os.environ.get("CKPT_COMPAT_NEED_BROWSER")):
        pytest.skip("neither Chromium nor Chrome is on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    opened, problems = browser.new_page(), []
    own = ("file:", "data:", "blob:")
    opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    yield opened
    opened.close()
    assert problems == []
