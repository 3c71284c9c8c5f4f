"""Turn what the user asked for into stacks and a plan, and build those stacks."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from compat.judge.errors import failure_outcome
from compat.model.errors import HarnessError, UsageError
from compat.model.files import revise
from compat.model.libraries import libraries_of_modules
from compat.model.results import StackInfo
from compat.model.runtimes import MAIN_PACKAGES, RUNTIMES
from compat.model.verdicts import Outcome, Verdict
from compat.planning.config import Config
from compat.planning.plan import Plan, make_plan
from compat.planning.selection import Selection, usual_stacks
from compat.processes.scrub import scrub
from compat.stacks.catalog import Stack, pinned_stacks, with_imported_libraries, with_libraries
from compat.stacks.environments import Environment, prepare
from compat.stacks.references import find_stacks, with_extras
from compat.stacks.requirements import name_in
from compat.stacks.uv import BrokenStackError
from compat.worker.messages import storable

Say = Callable[[str], None]  # it shows a line to the user
Prepared = Mapping[str, Environment | Outcome]  # it maps a stack's label to its environment, or to why it has none


def chosen_stacks(config: Config, *sides: Sequence[str]) -> list[list[Stack]]:
    found = find_stacks((reference for side in sides for reference in side), config.own_stacks)
    return [[with_extras(stack, config.extras) for reference in side for stack in found[reference]] for side in sides]


def plan_for(config: Config, selection: Selection, say: Say) -> tuple[Plan, Prepared]:
    """Return a plan, and the stacks that had to be built to learn which framework they hold."""
    names = [(run.id, run.save_on, run.load_on) for run in dict.fromkeys(selection.scenarios)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two scenarios are called {twice[0]}; rename one, since results go by that name")
    if selection.faults and not (selection.scenarios or config.save or config.load):
        usual, selection = usual_stacks(selection), replace(selection, usual_cells=True)
        config = revise(config, save=usual, load=usual)
    saves, loads = chosen_stacks(config, config.save, config.load)
    stacks = {stack.label: stack for stack in (*saves, *loads)}
    paths = [run.path for run in selection.scenarios] + [s.requirements or s.interpreter for s in stacks.values()]
    if odd := next((path for path in map(str, paths) if storable(path) != path), None):
        raise UsageError(f"the path {storable(odd)} is not text in this locale; rename it, or set PYTHONUTF8=1")
    prepared = prepare_stacks((stack for stack in stacks.values() if not stack.framework), say)
    frameworks: dict[str, tuple[str, ...]] = {label: (s.framework,) for label, s in stacks.items() if s.framework}
    frameworks |= {label: each.frameworks for label, each in environments_in(prepared).items()}
    used = tuple(name for name in RUNTIMES if any(name in each for each in frameworks.values()))
    if not selection.scenarios and (bare := [label for label, each in frameworks.items() if not each]):
        raise UsageError(f"stack {bare[0]} holds neither JAX nor torch, so it can only run a --scenario")
    # What a broken stack would have held is unknown, and its cells must not be empty.
    frameworks = {label: frameworks.get(label, (used or tuple(RUNTIMES))[:1]) for label in stacks}
    if not (saves and loads):
        alike = [with_extras(s, config.extras) for s in pinned_stacks() if s.framework in (used or RUNTIMES)]
        saves, loads = saves or alike, loads or alike
        frameworks = {stack.label: (str(stack.framework),) for stack in alike} | frameworks
    return make_plan(saves, loads, frameworks, selection), prepared


def stacks_of_plan(plan: Plan, for_workarounds: Iterable[str] = ()) -> list[Stack]:
    """Return the plan's stacks, each with the libraries that the plan's subjects and their workarounds need.

    The whole plan decides, so that all its shards record the same packages. A user's scenario may need anything, so
    it also gets the companion libraries.
    """
    runs = itertools.chain(*plan.scenarios.values(), (search.run for search in plan.searches))
    if not all(run.built_in for run in runs):
        return [with_imported_libraries(stack, plan.imports) for stack in plan.stacks.values()]
    names = plan.libraries.union(libraries_of_modules(plan.imports), for_workarounds)
    return [with_libraries(stack, names) for stack in plan.stacks.values()]


def prepare_stacks(stacks: Iterable[Stack], say: Say) -> dict[str, Environment | Outcome]:
    """Build each stack. One that cannot be built does not keep the others from running."""
    prepared: dict[str, Environment | Outcome] = {}
    for stack in stacks:
        for note in stack.notes:
            say(f"{stack.label}: {note}")
        try:
            prepared[stack.label] = environment = prepare(stack, say)
            say(f"{stack.label}: {stack_info(stack, environment).summary}")
        except (BrokenStackError, HarnessError, OSError) as error:
            verdict: Verdict = "broken-stack" if isinstance(error, BrokenStackError) else "harness-error"
            prepared[stack.label] = outcome = failure_outcome(verdict, f"{stack.label}: {scrub(str(error))}")
            say(f"{verdict}: {outcome.detail}")
    return prepared


def build_stacks(stacks: Sequence[Stack], say: Say) -> list[Environment]:
    """Build these stacks, or raise an error, for a command that cannot go on without every one of them."""
    prepared = prepare_stacks({stack.label: stack for stack in stacks}.values(), say)
    for each in prepared.values():
        if isinstance(each, Outcome):
            raise (HarnessError if each.verdict == "harness-error" else UsageError)(each.detail)
    environments = environments_in(prepared)
    return [environments[stack.label] for stack in stacks]


def environments_in(prepared: Prepared) -> dict[str, Environment]:
    return {label: each for label, each in prepared.items() if isinstance(each, Environment)}


def stack_info(stack: Stack, prepared: Environment | Outcome | None, imports: Collection[str] = ()) -> StackInfo:
    """Describe a stack for the results. `imports` are the run's modules, which say what packages it uses."""
    if isinstance(prepared, Environment):
        framework = next(iter(prepared.frameworks), None)
        named = [*imports, *libraries_of_modules(imports).difference(MAIN_PACKAGES), *map(name_in, stack.extras)]
        used = tuple(sorted(prepared.packages.keys() & set(map(canonicalize_name, named))))
        python, notes = prepared.python, prepared.stack.notes
        return StackInfo(python=python, packages=prepared.packages, framework=framework, used=used, notes=notes)
    error = prepared.detail if prepared and prepared.verdict != "unsupported" else None
    return StackInfo(python=stack.python, framework=stack.framework, notes=stack.notes, error=error)
