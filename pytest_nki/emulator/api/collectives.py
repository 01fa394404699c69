"""``nki.collectives``. It imports, but a launch has one rank, so every call is ``not-emulated``."""

from collections.abc import Callable
from typing import Any, NoReturn

from pytest_nki.emulator.api.objects import NKIObject
from pytest_nki.emulator.state.findings import not_emulated

_FUNCTIONS = (
    "all_gather",
    "all_gather_v",
    "all_reduce",
    "all_to_all",
    "all_to_all_v",
    "collective_permute",
    "collective_permute_implicit",
    "collective_permute_implicit_current_processing_rank_id",
    "collective_permute_implicit_reduce",
    "rank_id",
    "reduce_scatter",
)

__all__ = ["ReplicaGroup"]
__all__ += _FUNCTIONS


class ReplicaGroup(NKIObject):
    value: Any


def _needing_ranks(name: str) -> Callable[..., NoReturn]:
    def collective(*args: object, **kwargs: object) -> NoReturn:
        __tracebackhide__ = True
        not_emulated(
            f"nki.collectives.{name}, since it runs one rank",
            "test the part of the kernel before and after the collective",
        )

    collective.__name__ = collective.__qualname__ = name
    return collective


globals().update({name: _needing_ranks(name) for name in _FUNCTIONS})
