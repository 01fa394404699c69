"""The steps that every collective's plan has: bring values, meet, and take a share away."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.machine.flows import EFFECT, SOURCE, Marked
from pytest_nki.emulator.machine.meetings import (
    Collective,
    Delivery,
    Meetings,
    RankLists,
    join_peer,
)
from pytest_nki.emulator.machine.plans import Operand, Value, count_dma, step, write
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import SHARED_HBM
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules import collectives as rules
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN, Undefined
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import Core, current_core, current_instruction

# From each member's array to each member's result; None for one that is sent nothing.
Move = Callable[[Sequence[Array]], Sequence[Array | None]]


class Moves(NamedTuple):
    """What a collective does to one tensor's values, to its marks, and on a trace's tape."""

    values: Move
    marks: Move
    pick: Callable[[int, Array], Array | None]
    ufunc: np.ufunc | None = None


def moving(move: Move) -> Moves:
    return Moves(move, move, lambda place, stack: move(list(stack))[place])


class _Visit(NamedTuple):
    is_paired: bool  # the other core of the rank takes part too
    tensors: tuple[View, ...]


def lists_in(replica_group: Any) -> RankLists:
    if not hasattr(type(replica_group), "from_partition_op"):
        refuse(
            "kernel-exception",
            f"{current_instruction()} takes a ReplicaGroup, not {replica_group!r:.80}",
            "write ncc.ReplicaGroup([[0, 1]])",
        )
    lists = rules.rank_lists(replica_group.value, "a ReplicaGroup")
    rules.check_disjoint(lists)
    return lists


def described(tensors: Sequence[Operand]) -> str:
    return " and ".join(f"{each.dtype}{list(each.shape)}" for each in tensors)


def only_checks(core: Core) -> bool:
    """Whether the kernel runs for its rules alone, so that no rank waits for another."""
    return core.rehearsing or core.run.launch.mode == "compile"


class Exchange:
    """Plans one collective. Make it before the reads, then ``meet``, write, and ``leave``.

    At LNC 2 both cores call a collective on shared HBM, and the device does it once. So the cores
    join before it reads, before it writes and after it, and both write the same values.
    """

    def __init__(
        self, collective: Collective, tensors: dict[str, Operand], also: Operand | None = None
    ) -> None:
        self._collective = collective
        is_shared = any(each.buffer is SHARED_HBM for each in (*tensors.values(), also) if each)
        highest = max(map(max, collective.lists))
        arrive = partial(_arrive, collective, highest, is_shared, tuple(tensors))
        self._visit = step(EFFECT, arrive, *(each.live for each in tensors.values()))

    def meet(self, *brought: Value) -> Value:
        """This rank's share of what ``combine`` gives, or None."""
        return step(EFFECT, partial(_meet, self._collective), self._visit, *brought)

    def leave(self) -> None:
        step(EFFECT, partial(_rejoin, self._collective.name), self._visit)


def with_marks(values: Value) -> Value:
    """A pair of the values and their marks of garbage, which can travel together."""
    return step(EFFECT, _paired_with_marks, values)


def _paired_with_marks(values: Array, undefined: Undefined = None) -> Marked:
    return values, undefined


def _arrive(
    collective: Collective, highest: int, is_shared: bool, names: tuple[str, ...], *tensors: View
) -> _Visit:
    core = current_core()
    rules.check_in_world(core, highest)
    rules.check_operands(core, collective, dict(zip(names, tensors, strict=True)))
    has_peer = is_shared and core.run.lnc > 1 and not only_checks(core)
    return _Visit(has_peer and join_peer(core, collective.name), tensors)


def _meet(collective: Collective, visit: _Visit, *brought: Any) -> Any:
    core = current_core()
    if only_checks(core):
        return None
    if core.run.recorder and collective.deliveries and (core.run.rank or 0) in collective.list_of:
        core.run.recorder.brings(core, collective, visit.tensors)
    share = core.run.part(Meetings).attend(core, collective, brought)
    _rejoin(collective.name, visit)
    return share


def _rejoin(name: str, visit: _Visit) -> None:
    if visit.is_paired:
        join_peer(current_core(), name)


def exchange_whole(
    lists: RankLists,
    details: dict[str, str],
    sources: dict[str, Operand],
    destinations: dict[str, Operand],
    bring: Callable[[], list[Value]],
    moves: Sequence[Moves],
) -> None:
    """Plan a collective that fills each destination. Each has the same number of sources."""
    details = {"tensors": described(list(sources.values())), **details}
    each = len(sources) // len(destinations)
    deliveries = [
        Delivery(tuple(range(at * each, (at + 1) * each)), len(sources) + at, own.pick, own.ufunc)
        for at, own in enumerate(moves)
    ]
    combine = partial(_combine, moves)
    collective = Collective(current_instruction(), lists, details, combine, deliveries)
    exchange = Exchange(collective, sources | destinations)
    count_dma(sum(src.size * src.itemsize for src in sources.values()))
    share = exchange.meet(*map(with_marks, bring()))
    for index, dst in enumerate(destinations.values()):
        write(dst, step(SOURCE, partial(_taken, index, dst.numpy_dtype), share))
    exchange.leave()


def _combine(
    moves: Sequence[Moves], members: tuple[int, ...], brought: list[tuple[Marked, ...]]
) -> list[tuple[Marked, ...]]:
    by_tensor = []
    for own, pairs in zip(moves, zip(*brought, strict=True), strict=True):
        values = own.values(list(map(itemgetter(0), pairs)))
        marks: Sequence[Undefined] = [None] * len(members)
        if any(undefined is not None for _, undefined in pairs):
            marks = own.marks([all_marks(*pair) for pair in pairs])
        by_tensor.append(zip(values, marks, strict=True))
    return list(zip(*by_tensor, strict=True))


def all_marks(values: Array, undefined: Undefined) -> Array:
    return np.broadcast_to(MARK.type(0) if undefined is None else undefined, values.shape)


def _taken(index: int, dtype: Any, share: tuple[Marked, ...] | None) -> Marked:
    """What a destination receives. If it is sent nothing, garbage: AWS leaves that undefined."""
    if share is not None and share[index][0] is not None:
        return share[index]
    is_garbage = not only_checks(current_core())
    return np.zeros((), dtype), np.array(UNWRITTEN, MARK) if is_garbage else None
