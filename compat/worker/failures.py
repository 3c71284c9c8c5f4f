"""Turn an exception into a reply, and keep our faults and the machine's apart from a library's."""

from __future__ import annotations

import importlib.metadata
import pkgutil
import re
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from .wire import Message, printable

MACHINE_FAULT = re.compile(
    r"No space left on device|Disk quota exceeded|Too many open files|Cannot allocate memory|[Aa]ddress already in use"
    r"|can't start new thread|\[Errno 27\]|Gloo context initialization failed"
)
MISUSE = (AttributeError, TypeError, NameError, ImportError, LookupError)


class UnsupportedError(Exception):
    """A probe found that the stack lacks a feature."""


class ContractError(Exception):
    """A scenario breaks the contract."""


def require(names: Iterable[str]) -> None:
    """Each name is a module, an attribute of one, or a package with its lowest version, as in `torch>=2.7`."""
    for name in names:
        package, _, lowest = name.partition(">=")
        try:
            if not lowest:
                pkgutil.resolve_name(name)
            elif _release(importlib.metadata.version(package.strip())) < _release(lowest):
                raise ImportError(name)
        except Exception as error:
            raise UnsupportedError(f"{name} is not available") from error


def _release(version: str) -> list[int]:
    numbers = re.findall(r"\d+", re.split(r"[^\d.]", version.strip())[0])
    return [*map(int, numbers), *[0] * (6 - len(numbers))]


def from_call(error: BaseException) -> Message:
    """The reply for an exception that came out of a save or a load."""
    cause = _unwrap(error)
    frames = traceback.extract_tb(cause.__traceback__)
    in_worker = frames and Path(__file__).parent in Path(frames[-1].filename).parents and frames[-1].name != "native"
    reply = describe("harness-error" if in_worker and isinstance(cause, MISUSE) else "error", cause)
    if during := getattr(error, "during", None):
        reply["error"] += f"\n(during {during})"
    return reply


def describe(status: str, error: BaseException) -> Message:
    chain = list(_causes(error))
    if any(isinstance(link, MemoryError) or MACHINE_FAULT.search(str(link)) for link in chain):
        status = "harness-error"
    return {
        "status": status,
        "error": printable(" <- ".join(f"{type(link).__name__}: {link}".rstrip(": ") for link in chain)[:4000]),
        "traceback": printable("".join(traceback.format_exception(type(error), error, error.__traceback__))[-6000:]),
        "time": time.monotonic(),
    }


def _unwrap(error: BaseException) -> BaseException:
    """DCP raises one CheckpointException on every rank, which holds the real errors by rank."""
    failures = getattr(error, "failures", None)
    if type(error).__name__ == "CheckpointException" and failures:
        return _unwrap(failures[min(failures)][0])
    return error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(4):
        if error is not None:
            yield error
            error = error.__cause__
