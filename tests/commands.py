"""Run `ckpt-compat` in a process of its own. Its imports take longer than most tests, so they are done only once."""

import atexit
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import wait
from pathlib import Path

import compat

COMMAND = (sys.executable, "-m", "compat")
PACKAGES = ("cli", "workflows", "report", "planning")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        __name__,
        "pytest",  # each fork imports the script that started the tests
        *(
            module.name
            for package in PACKAGES
            for module in pkgutil.iter_modules([f"{compat.__path__[0]}/{package}"], f"compat.{package}.")
        ),
    ]
)
REAPING = threading.Lock()  # starting one process polls all the others, which two threads must not do at once


def _environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


USUAL_ENVIRONMENT = _environment()


def run(folder, arguments, variables):
    """Return the status and both outputs. With other variables Python starts afresh, since imports read some."""
    if variables or _environment() != USUAL_ENVIRONMENT:
        environment = os.environ | variables
        done = subprocess.run([*COMMAND, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr
    with tempfile.TemporaryDirectory() as kept:
        outputs = [Path(kept, name) for name in ("stdout", "stderr")]
        process = FORKS.Process(target=_main, args=(folder, arguments, outputs))
        with REAPING:
            process.start()
        wait([process.sentinel])
        with REAPING:
            process.join()
        return process.exitcode, *(file.read_text() for file in outputs)


def _main(folder, arguments, outputs):
    from compat.cli import main

    os.chdir(folder)
    for descriptor, file in enumerate(outputs, 1):
        with file.open("wb") as opened:
            os.dup2(opened.fileno(), descriptor)
    sys.argv = ["ckpt-compat", *arguments]
    try:
        main()
    finally:
        atexit._run_exitfuncs()
