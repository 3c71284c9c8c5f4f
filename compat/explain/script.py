"""Write the standalone script of a finding, which needs the libraries alone, and the commands to run it."""

import itertools
import shlex
import sys
from collections.abc import Mapping
from importlib.util import decode_source
from pathlib import Path

from compat.cases.features import case_features
from compat.cases.model import STEPS, Case, Step
from compat.cases.source import render
from compat.explain.causes import Sighting
from compat.explain.excerpt import Excerpt
from compat.results import Example, StackInfo
from compat.scenarios import ScenarioRun, read_header, source_files
from compat.stacks.catalog import Stack
from compat.stacks.environments import FRAMEWORKS
from compat.stacks.uv import date_options
from compat.topology import local_devices, processes
from compat.trials import Trial, topology
from compat.verdicts import SILENT, Symptom

SCRIPT = "reproduce.py"
USAGE = f'''"""Run `python {SCRIPT} save DIR` in the saving stack, then `python {SCRIPT} load DIR` in the loading stack.

It starts its own ranks. The exit status is 1 when a step fails or the state comes back different.
"""'''
SEPARATOR = "# All that follows only builds arrays, starts the ranks and compares."


def example_of(sighting: Sighting, stacks: Mapping[str, Stack], held: Mapping[str, StackInfo]) -> Example:
    trial, symptom = sighting.trial, sighting.symptom
    example = {"save": trial.save, "load": trial.load, "case": trial.subject.id, "detail": symptom.text[:2000]}
    example |= {f"{step}_on": topology(trial.subject, step) for step in STEPS}
    if any(held[label].error for label in trial.cell):
        return Example.model_validate(example)
    steps = STEPS[: 1 if symptom.verdict == "save-error" else 2]
    commands = [shlex.join([*_python(stacks[trial.stack(step)]), SCRIPT, step, "checkpoint"]) for step in steps]
    files = script_files(trial, held, _comparison(symptom), tolerant=symptom.signature != "lossy cast")
    return Example.model_validate({**example, "files": files, "commands": commands, "shows": [_shows(sighting)]})


def scenario_files(run: ScenarioRun) -> dict[str, str]:
    files = source_files(run.path)
    return {path.relative_to(run.path.parent).as_posix(): decode_source(path.read_bytes()) for path in files}


def script_files(
    trial: Trial, held: Mapping[str, StackInfo], comparison: str = "values", tolerant: bool = True
) -> dict[str, str]:
    subject, excerpt = trial.subject, Excerpt()
    files: dict[str, str]
    frameworks: dict[Step, tuple[str, ...]]
    if isinstance(subject, Case):
        files, parts = {}, _case_parts(subject, excerpt)
        frameworks = {step: (subject.side(step).framework,) for step in STEPS}
    else:
        files, parts = _scenario_parts(subject, excerpt)
        installed = {step: tuple(f for f in FRAMEWORKS if f in held[trial.stack(step)].packages) for step in STEPS}
        declared = read_header(subject.path).setup
        frameworks = {step: installed[step] if declared is None else declared for step in STEPS}
    sides = []
    for step in STEPS:
        for framework in frameworks[step]:
            excerpt.add(f"{framework}_group", f"start_{framework}")
        on = topology(subject, step)
        starters = ", ".join(f"start_{framework}" for framework in frameworks[step])
        sides.append(f'        "{step}": ({step}, {processes(on)}, {local_devices(on)}, [{starters}]),\n')
    target = ", target" if comparison == "target" else ""
    excerpt.add("standalone", "main")
    ending = 'if __name__ == "__main__":\n    steps = {  # function, processes, devices each, setup\n'
    ending += f"{''.join(sides)}    }}\n"
    rules = ", rules=tolerance" if tolerant and not isinstance(subject, Case) else ""
    ending += f"    main(steps, {comparison!r}{target}{rules})"
    heading = f"{USAGE}\n\nfrom __future__ import annotations\n\n{_imports(excerpt, frameworks)}"
    return {SCRIPT: "\n\n\n".join([heading, *parts, SEPARATOR, *excerpt.definitions.values(), ending]) + "\n", **files}


def _case_parts(case: Case, excerpt: Excerpt) -> list[str]:
    parts, library_calls = [], []
    for step, name in zip(STEPS, ("state", "target"), strict=True):
        side, source = case.side(step), render(case, step, name).text.rstrip()
        options = "".join(f", {key}={value!r}" for key, value in side.options)
        call = f"{step}_{side.format}(directory, {name}(){options})"
        body = f"    {call}\n    return state()" if step == "save" else f"    return {call}"
        parts += [source, f"def {step}(directory):\n{body}"]
        excerpt.add(f"formats/{side.format}", f"{step}_{side.format}")
        library_calls = list(excerpt.definitions)
    parts += excerpt.definitions.values()
    for step in STEPS:
        excerpt.add_used_by(f"{case.side(step).framework}_arrays", render(case, step).text)
    for key in library_calls:
        del excerpt.definitions[key]
    return parts


def _scenario_parts(run: ScenarioRun, excerpt: Excerpt) -> tuple[dict[str, str], list[str]]:
    files = scenario_files(run)
    name = run.path.name if run.path.name != SCRIPT else f"_{SCRIPT}"
    files[name] = files.pop(run.path.name)
    excerpt.add("standalone", "sibling")
    parts = [
        f"def {step}(directory):\n    return sibling({name!r}).{step}(directory, **{run.parameters(step)})"
        for step in STEPS
    ]
    return files, [*parts, f'def tolerance():\n    return getattr(sibling({name!r}), "TOLERANCE", {{}})']


def _imports(excerpt: Excerpt, frameworks: Mapping[Step, tuple[str, ...]]) -> str:
    lines = sorted(excerpt.imports, key=lambda line: (line.startswith("from"), line))
    standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
    others = [line for line in lines if line not in standard]
    if frameworks["save"] != frameworks["load"]:
        standard = list(dict.fromkeys(["import contextlib", *standard]))
        others = [
            "# Each stack has one of the frameworks.",
            *(f"with contextlib.suppress(ImportError):\n    {o}" for o in others),
        ]
    return "\n".join([*standard, "", *others])


def _comparison(symptom: Symptom) -> str:
    if symptom.signature in ("wrong placement", "target ignored"):
        return "target"
    return "types" if symptom.verdict == "changed" else "values"


def _shows(sighting: Sighting) -> str:
    subject, symptom = sighting.trial.subject, sighting.symptom
    if symptom.verdict in SILENT:
        # Of two leaves that collide, either can be the one that comes back wrong.
        collides = isinstance(subject, Case) and any(f.endswith("-twin") for f in case_features(subject, symptom.path))
        # The script has a spelling of its own for keys such as "0" and "a/b", to tell them from their twins.
        path = itertools.takewhile(lambda key: not key.isdigit() and "/" not in key, () if collides else symptom.path)
        return f"differs at {''.join(f'/{key}' for key in path)}".strip()
    if symptom.verdict == "crash":
        return "did not finish"
    kind, _, message = symptom.signature.removeprefix(f"{symptom.verdict}: ").partition(": ")
    return max((piece.strip() for piece in message.split("…")), key=len) or kind


def _python(stack: Stack) -> list[str]:
    """No path of this machine may appear, so files and interpreters go by their names."""
    if stack.interpreter:
        return [f"{stack.label}/bin/python"]
    command = ["uv", "run", "--isolated", "--no-project", *([f"--python={stack.python}"] if stack.python else [])]
    wanted = [*stack.pins, *(f"./{Path(extra).name}" if Path(extra).is_absolute() else extra for extra in stack.extras)]
    listed = [f"--with-requirements={stack.requirements.name}"] if stack.requirements else []
    return [*command, *date_options(stack), *listed, *(f"--with={requirement}" for requirement in wanted), "python"]
