"""Find where two arrays differ, and by how much, shard by shard and without assembling either."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compat.judge import elements
from compat.judge.elements import Tolerance
from compat.judge.pieces import BLOCK_ELEMENTS, Piece, Region, extent, overlap, pieces_of
from compat.judge.sparse import side_by_side
from compat.worker.records import ArrayRecord


@dataclass(frozen=True)
class Difference:
    # The first wrong element.
    index: tuple[int, ...]
    got: str
    expected: str
    rank: int
    # All of them.
    count: int = 0
    errors: tuple[float, float] | None = None  # for floats, the largest absolute and relative one
    only_special: bool = False  # NaNs became other NaNs, or zeros and subnormals other such

    def extent(self, shape: Sequence[int]) -> str:
        """How far the damage goes, which tells drift from garbage."""
        facts = [f"{self.count:,} of {math.prod(shape):,} differ"] if shape else []
        if self.errors:
            facts.append("largest error {:.3g} absolute, {:.3g} relative".format(*self.errors))
        return ", ".join(facts)


def array_difference(expected: ArrayRecord, got: ArrayRecord, tolerance: Tolerance | None = None) -> Difference | None:
    if "sparse" not in expected and "sparse" not in got:
        return difference(pieces_of(expected), pieces_of(got), tolerance)
    indices, one, other = side_by_side(expected, got)
    found = difference(one, other, tolerance)
    return replace(found, index=tuple(indices[found.index].tolist())) if found else None


def difference(expected: Sequence[Piece], got: Sequence[Piece], tolerance: Tolerance | None) -> Difference | None:
    """Every piece of `got`, replicas too, is held to every piece of `expected` that it overlaps."""
    # Once glibc has freed so much in one piece, it keeps a block's temporaries for the next one. Otherwise it gives
    # them back to the system each time, and the page faults take four times as long as the arithmetic.
    np.empty(128 * BLOCK_ELEMENTS, np.uint8)
    first, counts, errors, only_special = None, Counter[Region](), [], True
    blocks = ((one, other, region) for other in got for one in expected for region in overlap(one.region, other.region))
    for reference, piece, region in blocks:
        theirs, ours = reference.cut(region), piece.cut(region)
        if theirs.dtype == ours.dtype and theirs.tobytes() == ours.tobytes():
            continue
        wrong = np.flatnonzero(~elements.same_elements(theirs, ours, tolerance))
        if not wrong.size:
            continue
        if wrong.size < ours.size:
            theirs, ours = theirs[wrong], ours[wrong]
        if first is None:
            offset = np.unravel_index(wrong[0], extent(region))
            index = tuple(int(a + b) for a, b in zip(region[0], offset, strict=True))
            first = Difference(index, *elements.show_pair(ours[:1], theirs[:1]), piece.rank)
        counts[region] = max(counts[region], wrong.size)  # of several replicas, the worst
        if elements.is_float(theirs) and elements.is_number(ours):
            errors.append(elements.largest_errors(theirs, ours))
        alike_floats = ours.dtype == theirs.dtype and "float" in ours.dtype.name
        only_special = only_special and alike_floats and bool(elements.both_special(theirs, ours).all())
    if first is None:
        return None
    largest = (max(pair[0] for pair in errors), max(pair[1] for pair in errors)) if errors else None
    return replace(first, count=counts.total(), errors=largest, only_special=only_special)
