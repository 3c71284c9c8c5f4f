"""Run a finding's standalone script in its two stacks, and see whether it shows the finding."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from compat.cases.model import STEPS
from compat.errors import UsageError
from compat.explain.script import SCRIPT
from compat.files import write_text
from compat.results import Finding
from compat.stacks.environments import Environment, process_environment

ATTEMPTS_IF_FLAKY = 5


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise UsageError(f"a finding holds the file {name!r}, which would lie outside its folder")
        write_text(folder / name, text)


def run_script(files: Mapping[str, str], save: Environment, load: Environment) -> tuple[str | None, str]:
    """The step that failed, if any, and the output of the last step."""
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        write_files(Path(folder), files)
        for step, environment in zip(STEPS, (save, load), strict=True):
            done = subprocess.run(
                [environment.interpreter, SCRIPT, step, "checkpoint"],
                cwd=folder,
                env=process_environment(environment.stack),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            if done.returncode:
                return step, done.stdout
    return None, done.stdout


def reproduce(finding: Finding, environments: Mapping[str, Environment]) -> tuple[bool, str]:
    example = finding.example
    steps = {"save-error": ["save"], "crash": STEPS, "broken-stack": STEPS}.get(finding.verdict, ["load"])
    for _ in range(ATTEMPTS_IF_FLAKY if finding.flaky else 1):
        failed, output = run_script(example.files, environments[example.save], environments[example.load])
        if failed in steps and any(text in " ".join(output.split()) for text in example.shows):
            return True, output
    return False, output
