"""Turn an exception into a response, and keep harness errors apart from a library's."""

from __future__ import annotations

import functools
import importlib.metadata
import re
import time
import traceback
import unittest
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .blame import OwnCode
from .messages import CAUSED_BY, Failure, FailureStatus, Response, shorten_error, storable

MACHINE_ERROR = re.compile(
    r"No space left on device|Disk quota exceeded|Too many open files|Cannot allocate memory|[Aa]ddress already in use"
    r"|can't start new thread|\[Errno 27\]|Gloo context initialization failed"
    r"|can't allocate memory|std::bad_alloc|RESOURCE_EXHAUSTED: Out of memory|is killed by signal: Killed"
)
# These errors mean that a stack is too old or too new for a trainer of ours.
LACKING = re.compile(r"module '[\w.]+' has no attribute|No module named|cannot import name|unexpected keyword")


class UnsupportedError(Exception):
    """A probe found that the stack lacks a feature."""


class ContractError(Exception):
    """A scenario breaks the contract."""


class BrokenImportError(Exception):
    """A module is there, and importing it raises the cause of this error. `ours` is the folder of a module of ours."""

    def __init__(self, module: str, ours: Path | None = None) -> None:
        super().__init__(module)
        self.ours = ours


NOT_AVAILABLE = "is not available"


def require(names: Iterable[str]) -> None:
    """Raise UnsupportedError unless the stack has each module, attribute, or package such as `torch>=2.7`."""
    for name in names:
        package, _, lowest = name.partition(">=")
        try:
            is_there = _has_version(package.strip(), lowest) if lowest else _is_there(name)
        except BaseException as error:
            raise BrokenImportError(name) from error
        if not is_there:
            raise UnsupportedError(f"{name} {NOT_AVAILABLE}")


def _has_version(package: str, lowest: str) -> bool:
    try:
        return _release(importlib.metadata.version(package)) >= _release(lowest)
    except importlib.metadata.PackageNotFoundError:
        return False


def _is_there(name: str) -> bool:
    """Return whether the name exists. What its module raises, for a missing dependency too, is let through."""
    parts, found, imported = re.split(r"[.:]", name), None, 0
    while imported < len(parts):
        module = ".".join(parts[: imported + 1])
        try:
            found = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
            break
        imported += 1
    try:
        functools.reduce(getattr, parts[imported:], found)
    except AttributeError:
        return False
    return imported > 0


def _release(version: str) -> list[int]:
    numbers = re.findall(r"\d+", re.split(r"[^\d.]", version.strip())[0])
    return [*map(int, numbers), *[0] * (6 - len(numbers))]


def attempt(call: Callable[[], Any], respond: Callable[[Any], Response], scenarios: Path | None = None) -> Response:
    """Make the call and respond. Only what happens inside `call` can count against a library.

    `scenarios` is the folder of the built-in scenario that it runs, if any.
    """
    try:
        value = call()
    except BaseException as error:
        if scenarios and isinstance(error, unittest.SkipTest):
            return _from_skip(error, OwnCode(scenarios))
        return _from_call(error, OwnCode(scenarios))
    return respond(value)


def _from_skip(skip: BaseException, ours: OwnCode) -> Failure:
    """Return `unsupported` for a trainer of ours that cannot train in this stack, unless its own bug is why."""
    cause = skip.__cause__
    if cause and ours.caused(cause) and not LACKING.search(str(cause)):
        return _from_call(cause, ours)
    return from_exception("unsupported", cause, f"{skip}: ") if cause else failure("unsupported", str(skip))


def _from_call(error: BaseException, ours: OwnCode) -> Failure:
    cause = _unwrap(error)
    if ours.caused(error):
        response = from_exception("harness-error", cause, "ckpt-compat's own code raised ")
    else:
        response = from_exception("error", cause)
    if cause is not error:  # it came from another rank without its frames, and the user sees what wraps it
        response["traceback"] = storable(_trace(error))
        response["origin"] = response["origin"] or _place_of(_frames_sent_with(error))
    if getattr(error, "in_export", False):
        response["error"] += "\n(during the export)"
        response["during"] = "export"
    return response


def from_import(error: BrokenImportError) -> Failure:
    """Blame the stack if a library raised. If our own file asked for what is not there, it is a harness error."""
    cause = error.__cause__ or error
    files = [Path(frame.filename) for frame in traceback.extract_tb(cause.__traceback__)]
    last = next(file for file in reversed(files) if "importlib" not in str(file))
    response = from_exception("harness-error" if error.ours in last.parents else "broken-stack", cause)
    response["error"] += storable(f"\n(while importing {error})")
    response["during"] = "import"
    return response


def from_exception(status: FailureStatus, error: BaseException, preface: str = "") -> Failure:
    chain = list(_causes(error))
    if any(isinstance(link, MemoryError) or MACHINE_ERROR.search(str(link)) for link in chain):
        status = "harness-error"
    text = CAUSED_BY.join(f"{type(link).__name__}: {link}".rstrip(": ") for link in chain)
    return failure(status, preface + shorten_error(text, 4000), _trace(error), _origin(error))


def _trace(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, error.__traceback__))[-6000:]


def failure(status: FailureStatus, error: str, trace: str = "", origin: str = "", hung: bool = False) -> Failure:
    return Failure(
        status=status,
        error=storable(error),
        traceback=storable(trace),
        origin=storable(origin),
        during=None,
        hung=hung,
        time=time.monotonic(),
    )


def _origin(error: BaseException) -> str:
    """Say where it was raised. A library's lines change from one version to the next, so only others are quoted."""
    return _place_of(traceback.extract_tb(error.__traceback__))


def _frames_sent_with(error: Any) -> traceback.StackSummary:
    """A CheckpointException holds each rank's frames beside its error."""
    return traceback.StackSummary(error.failures[min(error.failures)][1])


def _place_of(frames: traceback.StackSummary) -> str:
    if not frames:
        return ""
    last = frames[-1]
    place, in_library = f"{last.name} of {Path(last.filename).name}", re.search("/lib/python|-packages/", last.filename)
    return place if in_library or not last.line else f"{place}: {last.line[:80]}"


def _unwrap(error: BaseException) -> BaseException:
    """Return the first real error in a CheckpointException, which DCP raises on every rank for all of them."""
    failures = getattr(error, "failures", None)
    if type(error).__name__ == "CheckpointException" and failures:
        return _unwrap(failures[min(failures)][0])
    return error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(4):
        if error is not None:
            yield error
            error = error.__cause__
