"""From what the user asked for to a plan. The command line and the Python API share this."""

from collections.abc import Sequence
from dataclasses import replace

from compat.model.errors import UsageError
from compat.model.files import revise
from compat.model.runtimes import RUNTIMES
from compat.planning.config import Config
from compat.planning.plan import Plan, make_plan
from compat.planning.preparation import Prepared, Say, environments_in, prepare_stacks
from compat.planning.searches import usual_stacks
from compat.planning.selection import Selection
from compat.stacks.catalog import Stack, pinned_stacks
from compat.stacks.locking import with_settled_companions
from compat.stacks.references import find_stacks, with_extras
from compat.worker.wire import storable


def chosen_stacks(config: Config, *sides: Sequence[str]) -> list[list[Stack]]:
    found = find_stacks((reference for side in sides for reference in side), config.own_stacks)
    found = {name: [with_settled_companions(with_extras(s, config.extras)) for s in found[name]] for name in found}
    return [[stack for reference in side for stack in found[reference]] for side in sides]


def plan_for(config: Config, selection: Selection, say: Say) -> tuple[Plan, Prepared]:
    """Also returns the stacks that had to be built to learn which framework they hold."""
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
    held = {label: (stack.framework,) for label, stack in stacks.items() if stack.framework}
    frameworks: dict[str, tuple[str, ...]] = {**held}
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
