"""Start a real Chromium, for the tests and the page benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

EXECUTABLE = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)


def visit(page, address, link=""):
    """Open a page of a report anew, and wait until it has loaded what it needs."""
    page.goto("about:blank")
    page.goto(f"{address}#{link}")
    page.wait_for_selector("main[aria-busy=false]")


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to start as root.
        yield playwright.chromium.launch(executable_path=EXECUTABLE, chromium_sandbox=os.geteuid() != 0)
