"""Means and variances of the rows of float32 arrays, kept as (count, mean, variance * count)."""

import numpy as np

from pytest_nki.core.dtypes import Array


def moments(values: Array) -> Array:
    partitions, count = values.shape
    triples = np.zeros((partitions, 3), np.float32)
    if count:
        mean = values.mean(axis=1, keepdims=True)
        triples[:, 0] = count
        triples[:, 1:2] = mean
        triples[:, 2] = np.square(values - mean).sum(axis=1)
    return triples


def mean_and_variance(triples: Array) -> Array:
    """Pools any number of triples that lie side by side in each row."""
    counts, means, squares = triples[:, 0::3], triples[:, 1::3], triples[:, 2::3]
    total = counts.sum(axis=1, keepdims=True)
    mean = (counts / total * means).sum(axis=1, keepdims=True)
    spread = (squares + counts * np.square(means - mean)).sum(axis=1, keepdims=True)
    return np.concatenate([mean, spread / total], axis=1)
