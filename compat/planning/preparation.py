"""Build the stacks that a command needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from compat.judge.errors import failed
from compat.model.errors import HarnessError, UsageError
from compat.model.results import StackInfo
from compat.model.verdicts import Outcome, Verdict
from compat.processes.scrub import scrub
from compat.stacks.catalog import Stack
from compat.stacks.environments import Environment, prepare
from compat.stacks.projects.builds import requirement_in
from compat.stacks.uv import BrokenStackError

# Takes a line for the user.
Say = Callable[[str], None]
# By label, a stack that was built, or why it was not.
Prepared = Mapping[str, Environment | Outcome]


def prepare_stacks(stacks: Iterable[Stack], say: Say) -> dict[str, Environment | Outcome]:
    """One stack that cannot be built does not keep the others from running."""
    prepared: dict[str, Environment | Outcome] = {}
    for stack in stacks:
        for note in stack.notes:
            say(f"{stack.label}: {note}")
        try:
            prepared[stack.label] = environment = prepare(stack, say)
            say(f"{stack.label}: {stack_info(stack, environment).summary}")
        except (BrokenStackError, HarnessError, OSError) as error:
            verdict: Verdict = "broken-stack" if isinstance(error, BrokenStackError) else "harness-error"
            prepared[stack.label] = outcome = failed(verdict, f"{stack.label}: {scrub(str(error))}")
            say(f"{verdict}: {outcome.detail}")
    return prepared


def built(stacks: Sequence[Stack], say: Say) -> list[Environment]:
    """For commands that cannot go on without every one of their stacks."""
    prepared = prepare_stacks({stack.label: stack for stack in stacks}.values(), say)
    for each in prepared.values():
        if isinstance(each, Outcome):
            raise (HarnessError if each.verdict == "harness-error" else UsageError)(each.detail)
    environments = environments_in(prepared)
    return [environments[stack.label] for stack in stacks]


def environments_in(prepared: Prepared) -> dict[str, Environment]:
    return {label: each for label, each in prepared.items() if isinstance(each, Environment)}


def stack_info(stack: Stack, prepared: Environment | Outcome | None, imports: Iterable[str] = ()) -> StackInfo:
    """`imports` are the modules that the run's code names. Most packages are called as their module is."""
    if isinstance(prepared, Environment):
        framework = next(iter(prepared.frameworks), None)
        named = [*imports, *(each.name for each in map(requirement_in, stack.extras) if each)]
        used = tuple(sorted(prepared.packages.keys() & set(map(canonicalize_name, named))))
        notes = prepared.stack.notes
        return StackInfo(
            python=prepared.python, packages=prepared.packages, framework=framework, used=used, notes=notes
        )
    return StackInfo(
        python=stack.python,
        framework=stack.framework,
        notes=stack.notes,
        error=prepared.detail if prepared and prepared.verdict != "unsupported" else None,
    )
