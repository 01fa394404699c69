"""The ``nki_run_ranks`` fixture's way of giving each rank its arguments."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_nki.core.errors import setup_error
from pytest_nki.core.ranks import MOST_RANKS, Call

_ADVICE = "nki_run_ranks(kernel, [(x0,), (x1,)]), or nki_run_ranks(kernel, [{'x': x0}, {'x': x1}])"


def calls_of(per_rank: Any, shared: dict[str, Any]) -> list[Call]:
    __tracebackhide__ = True
    is_array = hasattr(per_rank, "shape")
    if is_array or isinstance(per_rank, str | Mapping) or not isinstance(per_rank, Iterable):
        message = f"per_rank must list each rank's arguments, but it is a {type(per_rank).__name__}"
        raise setup_error("bad-argument", message, _ADVICE)
    calls: list[Call] = []
    for rank, own in enumerate(itertools.islice(per_rank, MOST_RANKS + 1)):
        if isinstance(own, tuple | list):
            calls.append((tuple(own), shared))
        elif not isinstance(own, Mapping):
            kind = type(own).__name__
            message = f"the arguments of rank {rank} must be a tuple or a dict, not a {kind}"
            raise setup_error("bad-argument", message, _ADVICE)
        elif twice := own.keys() & shared.keys():
            message = f"`{min(twice)}` is given both to rank {rank} and to all ranks"
            raise setup_error("bad-argument", message)
        else:
            calls.append(((), {**own, **shared}))
    return calls
