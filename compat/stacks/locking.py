"""Fix a stack's versions as of its date, and add the companions that fit them."""

import contextlib
from collections.abc import Callable, Sequence

from compat.model.files import revise
from compat.stacks.catalog import Stack, as_pins, companion_requirements
from compat.stacks.uv import BrokenStackError, date_options, run_uv, versions_of


def lock_text(stack: Stack) -> str:
    """Names and versions as of the stack's date. The result is the same on every machine."""
    return "".join(f"{line}\n" for line in _for_a_lock(stack, stack.pins))


def companions_text(stack: Stack, lock: str) -> str:
    added = _companions(stack, lock.split(), lambda requirements: _for_a_lock(stack, requirements))
    return "".join(f"{line}\n" for line in added)


def with_settled_companions(stack: Stack) -> Stack:
    """For a dated stack that has no lock, and asks for its companions by name."""
    if stack.lock or not (stack.cutoff and stack.companions):
        return stack

    def resolved(requirements: Sequence[str]) -> Sequence[str]:
        return as_pins(versions_of(revise(stack, pins=requirements, companions=())))

    try:
        return revise(stack, companions=_companions(stack, resolved(stack.pins), resolved))
    except BrokenStackError:  # its build will say so
        return revise(stack, companions=())


def _companions(stack: Stack, lock: Sequence[str], resolved: Callable[[Sequence[str]], Sequence[str]]) -> list[str]:
    """What they add to a lock, which they cannot move. One that has no fitting release is left out."""
    kept: list[str] = []
    lines = lock
    for companion in companion_requirements(stack.framework):
        with contextlib.suppress(BrokenStackError):
            lines = resolved([*lock, *kept, companion])
            kept.append(companion)
    return [line for line in lines if line not in lock]


def _for_a_lock(stack: Stack, requirements: Sequence[str]) -> list[str]:
    options = ["--no-config", "--no-header", "--no-annotate", "--python-platform", "x86_64-manylinux_2_28"]
    options += ["--python-version", str(stack.python), *date_options(stack)]
    return run_uv("pip", "compile", *options, "-", stdin="\n".join(requirements)).split()
