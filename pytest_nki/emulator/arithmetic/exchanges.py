"""What collectives do to the arrays of a list's members. Each takes and gives one for each."""

from collections.abc import Sequence

import numpy as np

from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.emulator.arithmetic.casts import cast, to_float32


def reduced(ufunc: np.ufunc, arrays: Sequence[Array]) -> Array:
    """In the list's order. Floats are combined in float32, and rounded once."""
    widen = to_float32 if is_float(arrays[0].dtype) and arrays[0].itemsize < 4 else np.asarray
    total = widen(arrays[0]).copy()
    for array in arrays[1:]:
        ufunc(total, widen(array), out=total)
    return total if total.dtype == arrays[0].dtype else cast(total, arrays[0].dtype)


def all_reduce(ufunc: np.ufunc, arrays: Sequence[Array]) -> list[Array]:
    return [reduced(ufunc, arrays)] * len(arrays)


def reduce_scatter(ufunc: np.ufunc, arrays: Sequence[Array]) -> list[Array]:
    return np.split(reduced(ufunc, arrays), len(arrays))


def all_gather(dimension: int, arrays: Sequence[Array]) -> list[Array]:
    return [np.concatenate(arrays, dimension)] * len(arrays)


def all_to_all(arrays: Sequence[Array]) -> list[Array]:
    count, shape = len(arrays), arrays[0].shape
    by_receiver = np.stack([array.reshape(count, -1) for array in arrays], axis=1)
    return list(by_receiver.reshape(count, *shape))


def permute(senders: Sequence[int | None], arrays: Sequence[Array]) -> list[Array | None]:
    """``senders`` has, for each member, the place of the one that sends to it."""
    return [None if sender is None else arrays[sender].copy() for sender in senders]


def ring(size: int, channel: int) -> list[int]:
    """The places of a list's members, in the order of a ring.

    The runtime chooses the order, so ours is not the list's wherever another exists, and with four
    or more it is not the reverse either. A kernel that assumes one then fails here.
    """
    order = [*range(0, size, 2), *reversed(range(1, size, 2))]
    return order[::-1] if size > 3 and channel % 2 else order


def ring_senders(size: int, channel: int, steps: int = 1) -> list[int]:
    """For each member, the place of the one whose data it holds after that many steps."""
    order, senders = ring(size, channel), [0] * size
    for position, place in enumerate(order):
        senders[place] = order[(position - steps) % size]
    return senders
