"""List the points of a search: each file operation of a save, and each harm to each file."""

import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from compat.judge.describing import nodes
from compat.judge.pieces import pieces_of
from compat.model.faults import Fault, Survey
from compat.worker.faults.harms import counterpart, names_under
from compat.worker.faults.points import NAME_PART, VARYING, Point
from compat.worker.faults.watching import FROM_ELSEWHERE
from compat.worker.records import Record

BLOCK = 4096
SAMPLE_BYTES, SAMPLES = 16, 64  # by which an array's values are found in a file
CLOCK = re.compile(r"\d{6}")  # two saves may fall in one second, and a third in the next


def stop_points(survey: Survey, fault: Fault, ranks: int) -> dict[Point, int]:
    """Each with the position of its operation among those of its rank."""
    operations, others = survey.operations
    general = _generaliser(operation.what for operation in others)
    seen, positions = Counter[tuple[int, str]](), Counter[int]()
    points: dict[Point, int] = {}
    for operation in operations:
        rank, what = operation.rank, general(operation.what)
        seen[rank, what] += 1
        positions[rank] += 1
        if fault == "full-disk":
            ways = ["full-disk"] if operation.takes_space else []
        else:
            ways = ["kill", "kill-all"] if ranks > 1 else ["kill"]
        points |= {Point(how, what, seen[rank, what], rank): positions[rank] for how in ways}
    return points


def blind_spots(survey: Survey, fault: Fault, built_in: bool) -> Iterator[str]:
    """Yield what this save does that a pass at every point of that fault does not vouch for."""
    done = [operation for listing in survey.operations for operation in listing if fault != "damage"]
    yield from dict.fromkeys(operation.blind_spot for operation in done if operation.blind_spot)
    # Ours lie on another file system than their temporary folder, so such a move has been tried.
    if fault == "kill" and not built_in and any(FROM_ELSEWHERE in operation.what for operation in done):
        yield "it moves a file in from another folder, which between two file systems is a copy that a kill can cut"


def damage_points(survey: Survey) -> Iterator[Point]:
    """A harm that would change nothing is left out."""
    directory, other = survey.checkpoints
    general, seen, samples = _generaliser(names_under(other)), Counter[str](), _samples(survey.states)
    for name in names_under(directory):
        what, file = general(name), directory / name
        seen[what] += 1
        places = [("remove", 0, 0)]
        if not file.is_symlink():
            places += _places(file, samples) if file.stat().st_size else []
            places += [("swap", 0, 0)] if counterpart(name, directory, survey.later) else []
        yield from (Point(how, what, seen[what], 0, offset, length) for how, offset, length in dict.fromkeys(places))


def sampled(points: Sequence[Point], most: int) -> list[Point]:
    """Evenly, with the first and the last. Each way to strike gets its share, and repeats of an operation go first."""
    chosen: set[Point] = set()
    by_how = {how: [each for each in points if each.how == how] for how in dict.fromkeys(each.how for each in points)}
    for done, alike in enumerate(sorted(by_how.values(), key=len)):
        share = max(1, (most - len(chosen)) // (len(by_how) - done))
        firsts = _evenly([each for each in alike if each.nth == 1], share)
        chosen |= {*firsts, *_evenly([each for each in alike if each.nth > 1], share - len(firsts))}
    return [each for each in points if each in chosen]


def _evenly(points: Sequence[Point], most: int) -> list[Point]:
    return [points[round(position)] for position in np.linspace(len(points) - 1, 0, min(most, len(points)))]


def _generaliser(others: Iterable[str]) -> Callable[[str], str]:
    """It blanks the parts of a name that another run of the same save did not have."""
    lasting = {part for text in others for part in re.findall(NAME_PART, text) if not CLOCK.search(part)}
    return lambda text: re.sub(NAME_PART, lambda part: part[0] if part[0] in lasting else VARYING, text)


def _places(file: Path, samples: Sequence[tuple[bytes, int]]) -> list[tuple[str, int, int]]:
    """In the middle, and in the values of an array. If those cannot be found, as when compressed, at the quarters."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        size = len(data)
        length = min(BLOCK, max(1, size // 4))
        values = next(([(at, min(BLOCK, room))] for sample, room in samples if (at := data.find(sample)) >= 0), None)
        quarters = [(size // 4, length), (3 * size // 4, length)] if size > BLOCK else []
        blocks = [(size // 2, length), *(values or quarters)]
        places = [("empty", 0, 0), *([("cut", size // 2, 0)] if size > 1 else [])]
        places += [("flip", offset, 1) for offset, _ in blocks]
        return places + [("zero", offset, length) for offset, length in blocks if any(data[offset : offset + length])]


def _samples(states: Sequence[Record]) -> list[tuple[bytes, int]]:
    """Bytes from the start of each quarter of the largest arrays, each with the length of that quarter."""
    arrays = (node for state in states for _, node in nodes(state) if node["kind"] == "array")
    pieces = sorted((piece.values for array in arrays for piece in pieces_of(array)), key=lambda each: -each.nbytes)
    found: dict[bytes, int] = {}
    for raw in (values.reshape(-1).view(np.uint8) for values in pieces[:SAMPLES]):
        room = len(raw) // 4 if len(raw) >= 4 * SAMPLE_BYTES else len(raw)
        found |= {raw[at : at + SAMPLE_BYTES].tobytes(): room for at in range(0, len(raw) - SAMPLE_BYTES + 1, room)}
    return [(sample, room) for sample, room in found.items() if len(set(sample)) > 2][:SAMPLES]
