"""Look at what lies around a step: the random generators, and the arrays in the variables of the training loop."""

from __future__ import annotations

import contextlib
import random
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from ..recording.arrays import is_tensor
from .recorder import RECORDER, digest

BATCH_NAME = re.compile(r"(?i)([xy]b?|batch(_[xy])?|(label|target|input|image)s?)(\.\w+)?")
MOST_CHILDREN = 200
LARGEST_WITNESS = 1 << 24  # in elements


def global_generators() -> dict[str, str]:
    """Return a digest of each generator that a program has without making one."""
    found = {"Python's generator": str(hash(random.getstate()[1]))}
    if numpy := sys.modules.get("numpy.random"):
        state = numpy.get_state(legacy=False)["state"]
        found["NumPy's generator"] = "".join(map(digest, state.values()))
    if torch := sys.modules.get("torch"):
        found["torch's generator"] = digest(torch.get_rng_state())
        if torch.cuda.is_initialized():
            found["torch's CUDA generator"] = digest(torch.cuda.get_rng_state())
    return found


def note_surroundings(batch_size: int | None) -> None:
    """Note every generator in reach, and each array as long as the batch.

    If such an array is the same after a restart while the model's input is not, the right data came with other noise.
    """
    for name, state in global_generators().items():
        RECORDER.note("generator", f"{name} at the update", state)
    witnesses = set()
    for name, value in _variables():
        if own := _state_of_generator(value):
            RECORDER.note("generator", f"the generator `{name}`", own)
        elif (length := _length_of(value)) and (length == batch_size or BATCH_NAME.fullmatch(name)):
            text = digest(value if is_tensor(value) else sys.modules["numpy"].asarray(value))
            witnesses.update([text] * (length == batch_size))
            if BATCH_NAME.fullmatch(name):
                RECORDER.note("loop batch", f"`{name}`", text)
    RECORDER.note("witness", "the loop's arrays", " ".join(sorted(witnesses)))


def _variables() -> Iterator[tuple[str, Any]]:
    """Yield the variables of the program's frames, with their items and attributes."""
    seen: set[int] = set()
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith(__name__.partition(".")[0]):
            for scope in (frame.f_locals, *[frame.f_globals] * ("-packages/" not in frame.f_code.co_filename)):
                for name, value in list(scope.items()):
                    yield from _with_children(str(name), value, 2, seen)


def _with_children(name: str, value: Any, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen or name.startswith("__") or issubclass(type(value), (type, type(sys), str, int, float)):
        return
    seen.add(id(value))
    yield name, value
    children: Any = None
    if issubclass(type(value), (list, tuple)):
        children = dict(enumerate(value[:MOST_CHILDREN]))
    elif issubclass(type(value), dict):
        children = value
    elif type(value).__dictoffset__:
        with contextlib.suppress(AttributeError, TypeError):
            children = object.__getattribute__(value, "__dict__")  # a lazy object's own look-up could do anything
    if depth and issubclass(type(children), dict) and dict.__len__(children) <= MOST_CHILDREN:
        for key, child in list(dict.items(children)):
            if type(key) in (str, int):
                yield from _with_children(f"{name}.{key}", child, depth - 1, seen)


def _state_of_generator(value: Any) -> str:
    kind = type(value)
    library = str(kind.__module__).partition(".")[0]
    if kind is random.Random:
        return str(hash(value.getstate()[1]))
    if (library, kind.__name__) == ("torch", "Generator"):
        return digest(value.get_state())
    if library == "numpy" and kind.__name__ in ("Generator", "RandomState"):
        state = value.bit_generator.state if kind.__name__ == "Generator" else value.get_state(legacy=False)
        return "".join(map(digest, state["state"].values()))
    return ""


def _length_of(value: Any) -> int:
    """Return the length of an array that could be a batch, and 0 for anything else."""
    kind = type(value).__name__
    if kind == "Tensor" and is_tensor(value):
        is_plain = not (value.requires_grad or value.is_meta or value.is_nested) and "strided" in str(value.layout)
        return len(value) if is_plain and value.ndim and value.numel() <= LARGEST_WITNESS else 0
    if kind == "ndarray" or (kind == "ArrayImpl" and not value.is_deleted() and value.is_fully_addressable):
        return len(value) if value.ndim and value.size <= LARGEST_WITNESS else 0
    return 0
