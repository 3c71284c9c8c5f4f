"""Take one stack through each stage, from resolving to a save and a load, and say where it stops."""

import subprocess
from dataclasses import dataclass, field

from compat.engine.evaluate import Evaluator
from compat.model.case import Case, Node, Side
from compat.model.errors import HarnessError
from compat.model.runtimes import RUNTIMES, usual_formats
from compat.processes.pool import Pool
from compat.processes.scrub import scrub
from compat.stacks import uv
from compat.stacks.catalog import Stack
from compat.stacks.environments import Environment, borrowed, process_environment
from compat.stacks.pythons import find_python
from compat.subjects.subject import Trial
from compat.subjects.trees.subject import TreeSubject

STAGES = ("resolve", "install", "import", "backend", "save", "load")
ALSO_IMPORTED = tuple(name for runtime in RUNTIMES.values() for name in runtime.other_imports)


@dataclass(frozen=True)
class Examination:
    failed: str | None = None
    error: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    skipped: tuple[str, ...] = ()


def examine(stack: Stack, timeout: float, resolution: uv.Resolution | None = None) -> Examination:
    """An environment that is built only for this is removed again."""
    stage = "resolve"
    try:
        if not (stack.interpreter or resolution):
            resolution = uv.resolve(stack, find_python(stack.python))
        stage = "install"
        with borrowed(stack, resolution) as environment:
            failed, error = _run_stages(environment, timeout)
    except uv.BrokenStackError as broken:
        return Examination(stage, scrub(str(broken)))
    skipped: list[str] = []
    if stack.interpreter:
        skipped += ["resolve", "install"]
    if not environment.frameworks:
        skipped += ["backend"]
    if not any(runtime.lead_package in environment.packages for runtime in RUNTIMES.values()):
        skipped += ["save", "load"]
    return Examination(failed, error, environment.packages, environment.python, tuple(skipped))


def _run_stages(environment: Environment, timeout: float) -> tuple[str | None, str]:
    with Pool(timeout, 1, start_timeout=timeout) as pool:
        evaluator = Evaluator(pool, {environment.label: environment})
        for framework in environment.frameworks:
            outcome = evaluator.outcome(Trial(_smallest_case(framework), environment.label, environment.label))
            if outcome.verdict == "harness-error":
                raise HarnessError(outcome.detail)
            if outcome.verdict not in ("pass", "unsupported"):
                during = outcome.symptoms[0].during
                if outcome.verdict == "broken-stack":
                    return "backend" if during == "start" else "import", outcome.detail
                return "save" if during == "save" else "load", outcome.detail
    return _import_others(environment, timeout)


def _smallest_case(framework: str) -> TreeSubject:
    save, load = (Side(format=name) for name in usual_formats(framework, framework))
    tree = Node(kind="dict", children=(Node(key="weights", shape=(4,)),))
    return TreeSubject(Case(tree=tree, save=save, load=load, mode="concrete"))


def _import_others(environment: Environment, timeout: float) -> tuple[str | None, str]:
    if names := [name for name in ALSO_IMPORTED if name in environment.packages]:
        command = [str(environment.interpreter), "-c", f"import {', '.join(names)}"]
        variables = process_environment(environment.stack)
        try:
            done = subprocess.run(command, env=variables, cwd="/", capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return "import", f"Hang: importing {' and '.join(names)} took over {timeout:g} s"
        if done.returncode:
            return "import", scrub(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
    return None, ""
