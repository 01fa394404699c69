"""Searches within each row of an array of shape (partitions, elements)."""

import numpy as np

from pytest_nki.core.dtypes import Array

NOT_FOUND = -1


def largest(values: Array, count: int) -> Array:
    """The ``count`` largest of each row, in descending order."""
    return np.sort(np.partition(values, -count, axis=1)[:, -count:], axis=1)[:, ::-1]


def positions_of_largest(values: Array, count: int) -> Array:
    """In ascending order of value. Among equals, the earliest positions are chosen."""
    return np.argsort(-values, axis=1, kind="stable")[:, count - 1 :: -1]


def match_positions(data: Array, wanted: Array, backwards: bool = False) -> Array:
    """Each wanted value, in turn, takes the first equal element that none has taken before."""
    rows = np.arange(len(data))
    remaining = data.copy()
    positions = np.empty(wanted.shape, np.int64)
    columns = range(wanted.shape[1])
    for column in reversed(columns) if backwards else columns:
        equal = remaining == wanted[:, column, None]
        first = equal.argmax(axis=1)
        found = equal[rows, first]
        positions[:, column] = np.where(found, first, NOT_FOUND)
        remaining[rows[found], first[found]] = np.nan
    return positions


def nonzero_positions(values: Array, offset: int, padding: int) -> Array:
    """Per row: the positions plus ``offset``, then padding, and the count as one more element."""
    is_zero = values == 0
    counts = values.shape[1] - is_zero.sum(axis=1, keepdims=True)
    positions = np.argsort(is_zero, axis=1, kind="stable") + offset
    listed = np.where(np.arange(values.shape[1]) < counts, positions, padding)
    return np.concatenate([listed, counts], axis=1).astype(np.int32)


def segment_bounds(segment_ids: Array) -> Array:
    """For one row: where each element's run of equal ids starts, then where each one ends."""
    length = len(segment_ids)
    opens = np.concatenate([[True], segment_ids[1:] != segment_ids[:-1]])
    edges = np.append(np.flatnonzero(opens), length)
    run = np.cumsum(opens) - 1
    is_padding = segment_ids == 0
    starts = np.where(is_padding, length, edges[run])
    ends = np.where(is_padding, -1, edges[run + 1])
    return np.concatenate([starts, ends]).astype(np.int32)
