"""Run a finding's standalone script in its two stacks, and see whether it shows the finding."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from compat.findings.download import STEP, download_pieces
from compat.findings.recognition import searchable
from compat.findings.script import FIRST
from compat.judge.errors import error_signature, names_in
from compat.model.errors import UsageError
from compat.model.files import write_text
from compat.model.results import Example, Finding
from compat.model.verdicts import SILENT
from compat.processes.group import describe_ending
from compat.stacks.environments import Environment, process_environment
from compat.stacks.pythons import find_python
from compat.subjects.subject import SCRIPT

ATTEMPTS_IF_FLAKY = 5
RANK_PREFIX = r"(?m)^\[rank\d+\]:"  # torch puts it before each line of a traceback, within a message too
# What we add to an error: its causes, which a traceback prints first, and remarks in brackets.
OUR_REMARKS = r" <- | \((?:during the export|while importing|the link|<saved> is|only in)| \.\.\. |\.\.\.$"


def files_under(folder: Path, files: Mapping[str, str]) -> dict[Path, str]:
    for name in files:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise UsageError(f"a finding holds the file {name!r}, which would lie outside its folder")
    return {folder / name: text for name, text in files.items()}


def run_script(files: Mapping[str, str], stages: Mapping[str, Environment]) -> tuple[str | None, str]:
    """The step that failed, if any, and the output of the last step."""
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        for path, text in files_under(Path(folder), files).items():
            write_text(path, text)
        for action, environment in stages.items():
            command = [str(environment.interpreter), SCRIPT, action, "checkpoint"]
            failed, output = _run(command, folder, process_environment(environment.stack) | {"TMPDIR": folder})
            if failed:
                return action, output
    return None, output


def run_download(example: Example) -> tuple[str | None, str]:
    """As `run_script`, but the way a reader of the page would: uv makes the environments from the commands."""
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    # uv does not look into pyenv, and cannot download a Python everywhere.
    pythons = map(find_python, dict.fromkeys(re.findall(r"--python=(\S+)", " ".join(example.commands))))
    folders = [str(program.parent) for program in (Path(find_uv_bin()), *pythons)]
    variables["PATH"] = os.pathsep.join([*folders, *os.get_exec_path()])
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        write_text(Path(folder, "download.sh"), "".join(download_pieces(example)))
        failed, output = _run(["sh", "download.sh", folder], folder, variables)
    action, _, last = output.rpartition(STEP)[2].partition("\n")
    return action if failed else None, last


def _run(command: Sequence[str], folder: str, variables: Mapping[str, str]) -> tuple[bool, str]:
    done = subprocess.run(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return done.returncode != 0, done.stdout


def reproduce(finding: Finding, environments: Mapping[str, Environment] | None) -> tuple[bool, str]:
    """Without environments, it runs the download."""
    example = finding.example
    labels = {FIRST: example.load} if example.rollback else {}
    labels |= {"save": example.save, "load": example.load}
    for _ in range(ATTEMPTS_IF_FLAKY if finding.flaky else 1):
        if environments is None:
            failed, output = run_download(example)
        else:
            failed, output = run_script(example.files, {stage: environments[each] for stage, each in labels.items()})
        if failed and shows_finding(finding, failed, output):
            return True, output
    return False, output


def shows_finding(finding: Finding, action: str, output: str) -> bool:
    """Whether a step that failed did so in the finding's own way."""
    detail, text = finding.example.detail, " ".join(re.sub(RANK_PREFIX, "", output).split())
    if finding.verdict in SILENT or finding.is_of_a_fault:
        return action == "load" and any(each in text for each in finding.example.shows)
    is_its_step = finding.verdict in ("broken-stack", f"{action}-error")
    if finding.example.short:
        return is_its_step and any(each in searchable(output) for each in finding.example.shows)
    if finding.verdict == "crash":
        return detail.endswith(f"during {action}") and _ended_alike(detail, output)
    if not is_its_step:
        return False
    error = re.split(OUR_REMARKS, detail)[0]
    kind, _, message = error_signature(error).partition(": ")
    words = r".{0,400}?".join(re.escape(piece.strip()) for piece in message.split("…"))
    names = [name for name in names_in(error) if name in finding.signature]
    return any(
        all(re.search(re.escape(name).replace(r"\#", r"\w+"), text[match.start() :][:2000]) for name in names)
        for match in re.finditer(rf"\b{re.escape(kind)}\b" + (f": {words}" if message else "(?!:)"), text)
    )


def _ended_alike(detail: str, output: str) -> bool:
    if not (ended := re.search(r"the ranks ended with \[(.*)\]", output)):
        return False
    statuses = [None if each == "None" else int(each) for each in ended[1].split(", ")]
    if detail.startswith("Hang"):
        return None in statuses and not any(statuses)
    # Python ends with 1 after an exception, which is no crash.
    deaths = [status for status in statuses if status and not (status == 1 and "Traceback (most" in output)]
    return any(f" {describe_ending(status)} " in detail for status in deaths)
