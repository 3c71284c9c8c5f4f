"""The size of an error is right, on the quick path for finite values and on the path for the rest."""

import math

import numpy as np
import pytest

from compat.judge.arrays import difference, largest_errors
from compat.judge.records import BLOCK_ELEMENTS, as_pieces

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("expected", "got", "errors"),
    [
        ([4, 1], [6, 2], (2, 1)),
        ([0.0], [-0.0], (0, 0)),
        ([0.0, 2], [-0.0, 3], (1, 0.5)),
        ([0, 2], [1, 2], (1, INF)),
        ([NAN, 2], [NAN, 3], (1, 0.5)),
        ([INF, 2], [INF, 3], (1, 0.5)),
        ([1, 2], [NAN, 3], (INF, INF)),
        ([INF], [-INF], (INF, INF)),
    ],
)
def test_the_largest_errors(expected, got, errors):
    assert largest_errors(np.array(expected, "float32"), np.array(got, "float32")) == errors


def test_a_difference_is_summed_over_blocks_that_are_wholly_and_partly_wrong():
    expected = np.ones(3 * BLOCK_ELEMENTS, "float32")
    got = expected.copy()
    got[BLOCK_ELEMENTS : 2 * BLOCK_ELEMENTS], got[-1] = 2, 5
    found = difference(as_pieces(expected), as_pieces(got), None)
    assert (found.index, found.count, found.errors) == ((BLOCK_ELEMENTS,), BLOCK_ELEMENTS + 1, (4, 4))
