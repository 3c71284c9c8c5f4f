"""Write the standalone script of a finding, which needs the libraries alone, and the commands to run it."""

import datetime
import itertools
import re
import shlex
import sys
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from packaging.version import Version

from compat.findings.causes import Sighting
from compat.findings.expectations import Expectation
from compat.findings.known import KnownFinding, known_findings
from compat.judge.trees import LOSSY_CAST, TARGET_IGNORED, WRONG_PLACEMENT
from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.history import ACTIONS, Step
from compat.model.libraries import libraries_of_modules
from compat.model.measurements import Measurements
from compat.model.results import Example, Finding, StackInfo
from compat.model.runtimes import frameworks_in
from compat.model.topology import local_devices, processes
from compat.model.verdicts import SILENT, Symptom
from compat.stacks.catalog import Stack, exact_versions
from compat.stacks.commands import python_command
from compat.stacks.references import RELEASES, find_stacks
from compat.stacks.releases import Release, release_stack
from compat.subjects.excerpt import Excerpt
from compat.subjects.subject import SCRIPT, Trial

USAGE = f'''"""Run `python {SCRIPT} save DIR` in the saving stack, then `python {SCRIPT} load DIR` in the loading stack.

It starts its own ranks. The exit status is 1 when a step fails or the state comes back different.
"""'''
FIRST = "first"  # A rollback begins with this extra save, in the loading stack.
DIFFERS = "AssertionError: differs"  # The short script of a silent finding ends with this.
SEPARATOR = "# All that follows only builds arrays, starts the ranks and compares."
DOWNLOAD_STEP = "== Running: "
DOWNLOAD_HEADING = """#!/bin/sh
# Shows a finding of ckpt-compat with the libraries alone: the last command that runs fails, and says why.
# It needs uv (https://docs.astral.sh/uv/). It works in a new temporary folder, or in the folder that you give it.
set -eC
cd "${1:-$(mktemp -d)}"
"""


def example_of(
    sighting: Sighting, stacks: Mapping[str, Stack], versions: Mapping[str, StackInfo], entry: Expectation | None = None
) -> Example:
    trial, symptom = sighting.trial, sighting.symptom
    example = Example(
        save=trial.save,
        load=trial.load,
        save_on=trial.subject.topology("save"),
        load_on=trial.subject.topology("load"),
        case=trial.subject.id,
        detail=symptom.text,
    )
    if any(versions[label].error or label not in stacks for label in trial.cell):  # a kept checkpoint has no stack
        return example
    example = revise(example, setup=trial.subject.setup)
    if isinstance(entry, KnownFinding) and entry.script:
        return _with_short_script(example, entry, stacks)
    stages = _stages(trial)
    is_trainer = bool(example.setup) or (trial.subject.kind in ("kill", "damage") and trial.subject.conduct.ours)
    files = script_files(trial, versions, _comparison(symptom), tolerant=symptom.signature != LOSSY_CAST)
    commands = [_command(stacks[step.stack], name, files, is_trainer) for name, step in stages.items()]
    return revise(
        example,
        files=files,
        commands=commands[:-1] if symptom.verdict == "save-error" and trial.subject.kind != "kill" else commands,
        shows=[_expected_output(sighting)],
        rollback=FIRST in stages,
    )


def _with_short_script(example: Example, entry: KnownFinding, stacks: Mapping[str, Stack]) -> Example:
    """Give the example the script in the finding's folder, in place of one that is generated from its subject."""
    actions = ACTIONS[:1] if entry.verdict == "save-error" else ACTIONS
    files = {SCRIPT: entry.script_text()}
    return revise(
        example,
        files=files,
        commands=[_command(stacks[getattr(example, action)], action, files, bool(example.setup)) for action in actions],
        shows=[DIFFERS] if entry.verdict in SILENT else entry.symptom,
        short=True,
    )


def unpinned_findings(measurements: Measurements, besides: Collection[str]) -> list[Finding]:
    """Return the known findings that need a swept release or another Python, each with its script and commands.

    No run of the pinned stacks shows them. They go only with a report that has a sweep. Nothing is fetched here.
    """
    if not measurements.sweeps:
        return []
    swept = {
        label: (str(sweep.library), Release(Version(release.version), datetime.date.fromisoformat(release.day), False))
        for sweep in measurements.sweeps.values()
        for label, release in zip(sweep.stacks, sweep.releases, strict=True)
    }
    found = []
    for entry in known_findings().values():
        if not entry.seen_with or entry.id in besides:
            continue
        named = find_stacks(label for label in entry.seen_with if not RELEASES.fullmatch(label))
        stacks = {label: release_stack(*swept[label]) for label in entry.seen_with if label in swept}
        stacks |= {label: stack for label, [stack] in named.items()}
        if stacks.keys() >= set(entry.seen_with):
            found.append(scripted_finding(entry, *entry.seen_with, stacks))
    return found


def scripted_finding(entry: KnownFinding, save: str, load: str, stacks: Mapping[str, Stack]) -> Finding:
    """Return a known finding that no run has seen, with its short script and the commands for these two stacks."""
    quote = entry.symptom[0]
    example = Example(save=save, load=load, save_on="1x1", load_on="1x1", case=entry.id, detail=quote)
    fields = entry.finding_fields | {"signature": quote, "verdict": entry.verdict, "occurrences": ()}
    fields["continuation"] = entry.is_in_continuation
    return Finding.model_validate(fields | {"example": _with_short_script(example, entry, stacks)})


def imported_modules(files: Mapping[str, str]) -> list[str]:
    return re.findall(r"(?m)^ *(?:import|from) (\w+)", "\n".join(files.values()))


def _command(stack: Stack, stage: str, files: Mapping[str, str], is_trainer: bool) -> str:
    """Return the command of one step. It installs the companions for a trainer, and for code that imports one."""
    imported = libraries_of_modules(imported_modules(files))
    with_companions = is_trainer or not imported.isdisjoint(exact_versions(stack.companions))
    return f"{python_command(stack, with_companions)} {shlex.join([SCRIPT, stage, 'checkpoint'])}"


def _stages(trial: Trial) -> dict[str, Step]:
    """Return the steps by the names that the script takes on its command line."""
    steps = trial.history.steps
    return dict(zip((FIRST, *ACTIONS)[-len(steps) :], steps, strict=True))


def script_files(
    trial: Trial, versions: Mapping[str, StackInfo], comparison: str = "values", tolerant: bool = True
) -> dict[str, str]:
    excerpt = Excerpt()
    parts, stages = trial.subject.script(excerpt), _stages(trial)
    frameworks = [
        frameworks_in(versions[step.stack].packages) if step.frameworks is None else step.frameworks
        for step in stages.values()
    ]
    sides = []
    for (action, step), started in zip(stages.items(), frameworks, strict=True):
        for framework in started:
            excerpt.add(f"runtimes/{framework}_group", f"start_{framework}")
        on, starters = step.topology, ", ".join(f"start_{framework}" for framework in started)
        sides.append(f'        "{action}": ({action}, {processes(on)}, {local_devices(on)}, [{starters}]),\n')
    target = ", target" if comparison == "target" else ""
    if not parts.start:
        excerpt.add("standalone", "main")
    ending = 'if __name__ == "__main__":\n    steps = {  # function, processes, devices each, setup\n'
    ending += f"{''.join(sides)}    }}\n"
    rules = ", rules=tolerance" if tolerant and parts.has_tolerance else ""
    ending += "    " + (parts.start or f"main(steps, {comparison!r}{target}{rules})")
    first = f"`python {SCRIPT} {FIRST} DIR` in the loading stack,\nthen " if FIRST in stages else ""
    usage = USAGE.replace("Run ", f"Run {first}")
    heading = f"{usage}\n\nfrom __future__ import annotations\n\n{_imports(excerpt, frameworks)}"
    script = "\n\n\n".join([heading, *parts.definitions, SEPARATOR, *excerpt.definitions.values(), ending])
    return {SCRIPT: f"{script}\n", **parts.beside}


def _imports(excerpt: Excerpt, frameworks: Collection[tuple[str, ...]]) -> str:
    lines = sorted(excerpt.imports, key=lambda line: (line.startswith("from"), line))
    standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
    others = [line for line in lines if line not in standard]
    if len(set(frameworks)) > 1:
        standard = list(dict.fromkeys(["import contextlib", *standard]))
        others = [
            "# Each stack has one of the frameworks.",
            *(f"with contextlib.suppress(ImportError):\n    {o}" for o in others),
        ]
    return "\n".join([*standard, "", *others])


def _comparison(symptom: Symptom) -> str:
    if symptom.signature in (WRONG_PLACEMENT, TARGET_IGNORED):
        return "target"
    return "types" if symptom.verdict == "changed" else "values"


def _expected_output(sighting: Sighting) -> str:
    """Return the words that the script prints when it shows this symptom."""
    subject, symptom = sighting.trial.subject, sighting.symptom
    if subject.kind in ("kill", "damage"):
        return f"Found: {symptom.signature}"
    if symptom.verdict in SILENT:
        # Of two leaves that collide, either can be the one that comes back wrong.
        collides = subject.generated and any(each.endswith("-twin") for each in subject.features(symptom.path))
        # The script has a spelling of its own for keys such as "0" and "a/b", to tell them from their twins.
        path = itertools.takewhile(lambda key: not key.isdigit() and "/" not in key, () if collides else symptom.path)
        return f"differs at {''.join(f'/{key}' for key in path)}".strip()
    if symptom.verdict == "crash":
        return "did not finish"
    kind, _, message = symptom.signature.removeprefix(f"{symptom.verdict}: ").partition(": ")
    return max((piece.strip() for piece in message.split("…")), key=len) or kind


def download_pieces(example: Example) -> list[str]:
    """Return the pieces of one shell script that writes the example's files and runs its commands.

    The text of each file is a piece of its own, so that the page can store it once for all findings.
    """
    pieces = [DOWNLOAD_HEADING]
    for name, text in example.files.items():
        # The end marker must not occur in the text. It is quoted, so that the shell expands nothing.
        end = "END_OF_FILE" + "_" * max((len(each) + 1 for each in re.findall("END_OF_FILE(_*)", text)), default=0)
        folder = PurePosixPath(name).parent
        before = f"mkdir -p {shlex.quote(f'./{folder}')}\n" if folder.name else ""
        newline = "" if text.endswith("\n") else "\n"
        pieces += [f"\n{before}cat > {shlex.quote(f'./{name}')} <<'{end}'\n", text, f"{newline}{end}\n"]
    for command in example.commands:
        pieces += [f"\necho '{DOWNLOAD_STEP}{shlex.split(command)[-2]}'\n", command, "\n"]
    return pieces


def files_under(folder: Path, files: Mapping[str, str]) -> dict[Path, str]:
    """Give each file its path in the folder. A results file can come from anyone, so none may lie outside it."""
    for name in files:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise UsageError(f"a finding holds the file {name!r}, which would lie outside its folder")
    return {folder / name: text for name, text in files.items()}
