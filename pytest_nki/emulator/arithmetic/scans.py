"""Recurrences along the free axis of float arrays of shape (partitions, elements)."""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.operators import Operator


def two_operand_scan(
    first: Array,
    second: Array,
    initial: Any,
    op0: Operator,
    op1: Operator,
    reverse0: bool = False,
    reverse1: bool = False,
) -> Array:
    """state = op1(op0(first[i], state), second[i]), for each i in turn."""
    if op0.name == "multiply" and op1.name == "add" and (first == 1).all():
        return running(op1, second, initial)
    state = _column(initial, first)[:, 0]
    steps = np.empty(first.shape[::-1], first.dtype)
    for step, (left, right) in enumerate(zip(first.T.copy(), second.T.copy(), strict=True)):
        state = op0.apply(state, left) if reverse0 else op0.apply(left, state)
        state = steps[step] = op1.apply(right, state) if reverse1 else op1.apply(state, right)
    return steps.T


def running(operator: Operator, values: Array, initial: Any) -> Array:
    """state = operator(values[i], state), for add, subtract, multiply, maximum and minimum."""
    chain = np.concatenate([_column(initial, values), values], axis=1)
    if operator.name == "subtract":
        # x - state is a running sum whose sign alternates; negation is exact.
        signs = np.where(np.arange(chain.shape[1]) % 2, np.float32(-1), np.float32(1))
        alternating: Array = np.add.accumulate(chain * signs, axis=1) * signs + np.float32(0)
        return alternating[:, 1:]
    assert isinstance(operator.apply, np.ufunc)
    return operator.apply.accumulate(chain, axis=1)[:, 1:]


def _column(value: Any, like: Array) -> Array:
    return np.broadcast_to(np.asarray(value, like.dtype), (len(like), 1))
