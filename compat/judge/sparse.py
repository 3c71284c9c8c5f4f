"""Line up the entries of a sparse array with those of another array, without making a sparse one dense."""

import math

import numpy as np

from compat.judge.pieces import Array, Piece, pieces_of, values_of, whole
from compat.worker.records import ArrayRecord


def side_by_side(expected: ArrayRecord, got: ArrayRecord) -> tuple[Array, list[Piece], list[Piece]]:
    """Every index at which either holds more than a zero, and the values of each at those indices."""
    entries = [_entries(array) for array in (expected, got)]
    indices, positions = np.unique(np.concatenate([each for each, _ in entries]), axis=0, return_inverse=True)
    sides = []
    for (_, values), own in zip(entries, np.split(positions.reshape(-1), [len(entries[0][0])]), strict=True):
        side = np.zeros(len(indices), values.dtype)
        side[own] = values
        sides.append(whole(side))
    return indices, sides[0], sides[1]


def _entries(array: ArrayRecord) -> tuple[Array, Array]:
    """An index for each single element, in rows, and those elements."""
    if "sparse" not in array:
        return _entries_of_dense(array)
    indices, values = (
        values_of(part["shards"][0], part["dtype"]) for part in (array["sparse"]["indices"], array["sparse"]["values"])
    )
    dense = values.shape[1:]
    within = np.indices(dense).reshape(len(dense), math.prod(dense)).T
    return np.hstack([indices.repeat(len(within), 0), np.tile(within, (len(indices), 1))]), values.reshape(-1)


def _entries_of_dense(array: ArrayRecord) -> tuple[Array, Array]:
    indices, values = [np.zeros((0, len(array["shape"])), "int64")], []
    for piece in pieces_of(array):
        flat = piece.cut(piece.region)
        held = flat.view(np.uint8).reshape(flat.size, -1).any(axis=1)
        indices.append(np.argwhere(held.reshape(piece.values.shape)) + np.array(piece.start, "int64"))
        values.append(flat[held])
    return np.concatenate(indices), np.concatenate(values or [np.zeros(0)])
