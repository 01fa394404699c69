"""``ReplicaGroup``: which ranks take part in a collective."""

import operator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from pytest_nki.emulator.api.objects import NKIObject

__all__ = ["ReplicaGroup", "rg_partition_op"]


class rg_partition_op(Enum):
    div = "div"
    mod = "mod"
    bitwise_and = "and"


_OPERATIONS = {"div": operator.floordiv, "mod": operator.mod, "and": operator.and_}


@dataclass(eq=False, repr=False)
class ReplicaGroup(NKIObject):
    """Lists of ranks, each of which runs the collective by itself."""

    value: Any

    @staticmethod
    def from_partition_op(world_size: int, op: rg_partition_op, operand: int) -> "ReplicaGroup":
        """Ranks with the same ``op(rank, operand)`` share a list."""
        __tracebackhide__ = True
        if not isinstance(op, rg_partition_op):
            raise TypeError(f"`op` must be a member of rg_partition_op, not {op!r}")
        least = 0 if op is rg_partition_op.bitwise_and else 1
        if world_size < 1 or operand < least:
            raise ValueError(f"{world_size} ranks cannot be partitioned by {op.name} {operand}")
        lists: dict[int, list[int]] = {}
        for rank in range(world_size):
            lists.setdefault(_OPERATIONS[op.value](rank, operand), []).append(rank)
        return ReplicaGroup(list(lists.values()))

    def plan_key(self) -> str:
        return repr(self.value)

    def __repr__(self) -> str:
        return f"ReplicaGroup({self.value})"
