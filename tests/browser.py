"""Start a real Chromium, for the tests and the page benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

EXECUTABLE = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to start as root.
        yield playwright.chromium.launch(executable_path=EXECUTABLE, chromium_sandbox=os.geteuid() != 0)
