"""Decide from an exception's frames whether our own code caused it, even if a library called or wrapped that code."""

from __future__ import annotations

import dataclasses
import dis
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

WORKER = Path(__file__).parent
MISUSE = (AttributeError, TypeError, NameError, ImportError, LookupError, ZeroDivisionError)
# Code in these files only applies our function or serves our lookup, as `map` and `getattr` would.
PLUMBING = re.compile(
    rf"^<frozen |^{re.escape(sysconfig.get_path('stdlib'))}/(?!\w+-packages/)|/jax/_src/tree(_util)?\.py$"
)
LOOKUPS = ("__getattr__", "__getattribute__", "__getitem__", "__missing__")
# A library hands these methods what it has read, so an error that the data causes in them counts against it.
GIVEN_THE_CHECKPOINT = ("load_state_dict", "__setstate__", "set_state", "from_config", "on_load_checkpoint")
WRONG_ARGUMENTS = re.compile(r"([\w<>]+)\(\) (?:takes |missing \d|got an unexpected keyword|got multiple values)")
QUOTED_FRAME = re.compile(r'File "([^"\n]+)", line \d+, in (\S+)')


@dataclasses.dataclass(frozen=True)
class Frame:
    """This is a frame of a traceback. Of one in another process, only the file and the function are known."""

    file: str
    function: str
    frame: FrameType | None = None
    offset: int = -1

    @property
    def instruction(self) -> str:
        """Return the name of the instruction that raised, such as CALL or RAISE_VARARGS."""
        listing = dis.get_instructions(self.frame.f_code) if self.frame else ()
        return ["", *(each.opname for each in listing if each.offset <= self.offset)][-1]

    @property
    def is_a_call(self) -> bool:
        return "CALL" in self.instruction


@dataclasses.dataclass(frozen=True)
class OwnCode:
    """Our own code is the worker, and the folder of the built-in scenario that it runs, if it runs one."""

    scenarios: Path | None = None

    def caused(self, error: BaseException) -> bool:
        """Return whether the error, or one that a library wrapped in it, is a mistake of ours."""
        is_controlled = getattr(error, "only_with_the_checkpoint", False)
        return any(self._is_our_mistake(link, places, is_controlled) for link, places in self._links(error, set()))

    def _owns(self, file: str | None) -> bool:
        return not {WORKER, self.scenarios}.isdisjoint(Path(file or "").parents)

    def _links(self, error: BaseException, seen: set[int]) -> Iterator[tuple[BaseException, list[Frame]]]:
        """Yield the error and those behind it. One that we caught ourselves was foreseen, and is left out."""
        seen.add(id(error))
        yield error, [*_frames_of(error), *(Frame(*each) for each in QUOTED_FRAME.findall(str(error)))]
        if type(error).__name__ == "CheckpointException":
            for remote, stack in getattr(error, "failures", {}).values():
                yield remote, _frames_of(remote) or [Frame(each.filename, each.name) for each in stack]
        # An exception class of ours, like the end of an iteration, is a signal to stop and no mistake.
        context = error.__context__
        is_signal = isinstance(context, (StopIteration, GeneratorExit)) or self._defines(type(context))
        members = error.exceptions if "ExceptionGroup" in type(error).__name__ else ()  # type: ignore[attr-defined]
        for link in (error.__cause__, None if is_signal else context, *members):
            if link is None or id(link) in seen:
                continue
            if not any(self._owns(at.file) for at in _frames_of(link)[:1]):
                yield from self._links(link, seen)

    def _is_our_mistake(self, error: BaseException, places: list[Frame], is_controlled: bool) -> bool:
        if not places:
            return False
        if self._was_called_wrongly(error, places[-1]):
            return True
        inner = list(places)
        while inner and not self._owns(inner[-1].file) and _is_plumbing(inner[-1]):
            inner.pop()
        if not inner or not self._owns(inner[-1].file) or inner[-1].function == "native":
            return False
        last = inner[-1]
        if WORKER in Path(last.file).parents:
            # The worker reads files that may hold anything, and refuses those with errors of other types.
            is_lookup = all(each.function == "__getattr__" for each in places[len(inner) :])
            return is_lookup and isinstance(error, MISUSE)
        if self._is_plain_mistake(error, last):
            return True
        if is_controlled or not self._is_called_back(inner):
            return False
        if any(each.function in GIVEN_THE_CHECKPOINT for each in inner):
            return last.instruction == "RAISE_VARARGS"
        # JAX and Keras cut their own frames out, so that what they raise seems to come from the call to them.
        return not (last.is_a_call and _is_abridged(places))

    def _is_plain_mistake(self, error: BaseException, place: Frame) -> bool:
        """Return whether no checkpoint, whatever it held, could have made our code raise this."""
        if isinstance(error, AttributeError) and not place.is_a_call:
            owner = getattr(error, "obj", None)
            return isinstance(owner, ModuleType) or self._defines(type(owner))
        return isinstance(error, NameError)

    def _is_called_back(self, places: list[Frame]) -> bool:
        files = [place.file for place in places]
        frame = places[-1].frame
        while frame is not None and WORKER not in Path(frame.f_code.co_filename).parents:
            files.append(frame.f_code.co_filename)
            frame = frame.f_back
        return any(not self._owns(file) and not PLUMBING.search(file) for file in files)

    def _was_called_wrongly(self, error: BaseException, caller: Frame) -> bool:
        """Return whether a function of ours refused its arguments.

        Such a function gets no frame, so it is looked for among what its caller holds.
        """
        named = WRONG_ARGUMENTS.search(str(error)) if isinstance(error, TypeError) else None
        if not (named and caller.frame):
            return False
        held = list(caller.frame.f_locals.values())
        candidates = [*held, *(inspect.getattr_static(each, named[1], None) for each in held)]
        candidates.append(caller.frame.f_globals.get(named[1]))
        functions = [each.__func__ if inspect.ismethod(each) else each for each in candidates]
        codes = [each.__code__ for each in functions if inspect.isfunction(each)]
        return any(code.co_name == named[1] and self._owns(code.co_filename) for code in codes)

    def _defines(self, kind: Any) -> bool:
        return self._owns(getattr(sys.modules.get(kind.__module__), "__file__", None))


def _frames_of(error: BaseException) -> list[Frame]:
    found, entry = [], error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        found.append(Frame(code.co_filename, code.co_name, entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return found


def _is_plumbing(place: Frame) -> bool:
    return place.function in LOOKUPS or bool(PLUMBING.search(place.file))


def _is_abridged(places: list[Frame]) -> bool:
    callers = ((outer.frame, inner.frame and inner.frame.f_back) for outer, inner in zip(places, places[1:]))
    return any(shown and real and shown is not real for shown, real in callers)
