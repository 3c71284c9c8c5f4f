"""From what the user asked for to a plan. The command line and the Python API share this."""

from collections.abc import Sequence

from compat.config import Config
from compat.errors import HarnessError, UsageError
from compat.plan import Plan, Selection, make_plan
from compat.progress import Progress
from compat.run import prepare_stacks
from compat.stacks.catalog import Stack, find_stacks, pinned_stacks, with_extras
from compat.stacks.environments import FRAMEWORKS, Environment
from compat.verdicts import Outcome
from compat.worker.wire import printable


def chosen_stacks(config: Config, *sides: Sequence[str]) -> list[list[Stack]]:
    found = find_stacks((reference for side in sides for reference in side), config.own_stacks)
    return [[with_extras(stack, config.extras) for reference in side for stack in found[reference]] for side in sides]


def plan_for(config: Config, selection: Selection, progress: Progress) -> tuple[Plan, dict[str, Environment | Outcome]]:
    """Also returns the stacks that had to be built to learn which framework they hold."""
    names = [(run.id, run.save_on, run.load_on) for run in dict.fromkeys(selection.scenarios)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two scenarios are called {twice[0]}; rename one, since results go by that name")
    saves, loads = chosen_stacks(config, config.save, config.load)
    stacks = {stack.label: stack for stack in (*saves, *loads)}
    paths = [run.path for run in selection.scenarios] + [s.requirements or s.interpreter for s in stacks.values()]
    if odd := next((path for path in map(str, paths) if printable(path) != path), None):
        raise UsageError(f"the path {printable(odd)} is not text in this locale; rename it, or set PYTHONUTF8=1")
    prepared = prepare_stacks((stack for stack in stacks.values() if not stack.framework), progress)
    held = {label: (stack.framework,) for label, stack in stacks.items() if stack.framework}
    frameworks: dict[str, tuple[str, ...]] = {**held}
    frameworks |= {label: each.frameworks for label, each in prepared.items() if isinstance(each, Environment)}
    used = tuple(name for name in FRAMEWORKS if any(name in each for each in frameworks.values()))
    if not selection.scenarios and (bare := [label for label, each in frameworks.items() if not each]):
        raise UsageError(f"stack {bare[0]} holds neither JAX nor torch, so it can only run a --scenario")
    # What a broken stack would have held is unknown, and its cells must not be empty.
    frameworks = {label: frameworks.get(label, used[:1] or FRAMEWORKS[:1]) for label in stacks}
    if not (saves and loads):
        alike = [with_extras(s, config.extras) for s in pinned_stacks() if s.framework in (used or FRAMEWORKS)]
        saves, loads = saves or alike, loads or alike
        frameworks = {stack.label: (str(stack.framework),) for stack in alike} | frameworks
    return make_plan(saves, loads, frameworks, selection), prepared


def built(stacks: Sequence[Stack], progress: Progress) -> list[Environment]:
    """For commands that cannot go on without every one of their stacks."""
    prepared = prepare_stacks({stack.label: stack for stack in stacks}.values(), progress)
    for each in prepared.values():
        if isinstance(each, Outcome):
            raise (HarnessError if each.verdict == "harness-error" else UsageError)(each.detail)
    return [each for stack in stacks if isinstance(each := prepared[stack.label], Environment)]
